"""Commands that create, check, submit, verify and publish methods and their results."""
