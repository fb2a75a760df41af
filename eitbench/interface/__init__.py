"""The classes that a method extends, and the objects that the harness passes to it."""
