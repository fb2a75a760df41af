"""Migration of the pickles in model files of format 1, which eitbench 0.1.0 wrote.

A pickle names classes and functions by module path, and an instance's state by attribute name.
The tables below map those of format 1 to the present ones. This module has the interface of
`pickle` that `torch.load` needs, so `torch.load(file, pickle_module=migration)` applies them.
"""

import pickle
import pkgutil
from collections.abc import Callable
from io import BytesIO
from typing import Any, ClassVar

import pydantic
import torch

import eitbench

State = dict[str, Any]

#: Each internal class that a model can hold, as `module:name` below `eitbench`: `{old: present}`.
#: Public names need no entry, since they are looked up in `eitbench` itself.
INTERNAL_CLASSES = {
    "data.geometry:Electrodes": "tasks.geometry:Electrodes",
    "data.geometry:SetupSpec": "tasks.geometry:SetupSpec",
    "data.instrument:Instrument": "tasks.instrument:Instrument",
    "data.outlines:Thorax": "tasks.outlines:Thorax",
    "data.own:Content": "tasks.user_data:UserContent",
    "data.own:Own": "tasks.user_data:UserData",
    "data.specs:Dataset": "tasks.specs:Dataset",
    "data.specs:Mask": "tasks.specs:Mask",
    "data.specs:Measured": "tasks.specs:Measured",
    "data.specs:Phantoms": "tasks.specs:Phantoms",
    "domain.circle:Circle": "domain.circle:Circle",
    "domain.polygon:Polygon": "domain.polygon:Polygon",
    "interface.context:_ignore": "interface.context:_ignore_arguments",
    "interface.method:Method": "interface.method:Method",
    "learning.readouts:ClassReadout": "toolkit.learning.readouts:ClassReadout",
    "learning.readouts:MeanReadout": "toolkit.learning.readouts:MeanReadout",
    "learning.readouts:PosteriorReadout": "toolkit.learning.readouts:PosteriorReadout",
    "physics.constants:Constant": "physics.constants:Constant",
    "physics.gradient:Gradient": "physics.gradient:Gradient",
    "physics.operators:Operators": "physics.operators:Operators",
    "physics.sparse:SparseMap": "physics.sparse:SparseMap",
}

#: By the present name of a class: its renamed attributes, buffers and methods, as `{old: new}`.
#: A base class's entry applies to its subclasses.
RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "Circle": {
        "places": "get_arc_positions",
        "points_at": "get_points",
        "places_towards": "intersect_rays",
        "mesh": "generate_mesh",
    },
    "ConductivityReadout": {"_unit": "_amplitude_unit", "_least": "_min_conductivity"},
    "ConjugateGradients": {"_probes": "_history"},
    "Dataset": {
        "phantoms_of": "get_phantoms",
        "seed_of": "get_seed",
        "first": "get_indices",
        "scored": "get_scored_indices",
        "is_finite": "is_split_finite",
        "holding_only": "restrict_user_phantoms",
        "split_hash": "hash_split",
        "first_row": "get_first_row",
    },
    "DtNSetup": {"_hats": "_interpolation"},
    "Gradient": {"of": "apply", "transposed": "apply_transpose"},
    "LoadableSpec": {"changed": "replace_fields"},
    "Mask": {"terminals": "count_terminals"},
    "Polygon": {
        "_shape": "_polygon",
        "_start": "_start_fraction",
        "places": "get_arc_positions",
        "points_at": "get_points",
        "places_towards": "intersect_rays",
        "mesh": "generate_mesh",
    },
    "PosteriorReadout": {"_most": "_max_conductivity"},
    "SetupSpec": {"terminals": "boundary_node_count"},
    "SparseMap": {"_parts": "_csr_arrays"},
    "Spec": {
        "changed": "replace_fields",
        "in_full": "dump_all_fields",
        "less_defaults": "dump_non_default_fields",
    },
    "Thorax": {"mesh": "generate_mesh"},
}


def _rebuild_contacts(state: State) -> None:
    """Replace an `ElectrodeSetup`'s dense boundary matrices by its contact elements."""
    arguments = (state[name] for name in ("domain", "centres", "widths", "impedances"))
    rebuilt = eitbench.ElectrodeSetup(*arguments)
    state.update(_contact_matrices=rebuilt._contact_matrices, _operators=rebuilt._operators)
    del state["_contact"], state["_loads"], state["_drops"]


#: By the present name of a class whose structure changed: a function that edits an instance's
#: state in place. It runs after the attributes are renamed, and base classes' functions run first.
STATE_UPGRADES: dict[str, Callable[[State], None]] = {
    "ElectrodeSetup": _rebuild_contacts,
    "Linearisation": lambda state: state.update(_is_negated=False),
}

#: The dictionaries in which `torch.nn.Module` keeps attributes.
MODULE_REGISTRIES = "_buffers", "_parameters", "_modules"


class Unpickler(pickle._Unpickler):
    """An unpickler that applies the tables.

    It extends the pure-Python unpickler, since only that one can intercept an instance's state
    before other objects are constructed from the instance.
    """

    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        """Return the class, function or method that format 1 calls `name` in `module`."""
        if not module.startswith("eitbench."):
            return super().find_class(module, name)
        top_level_name, _, method_name = name.partition(".")
        old_path = f"{module.removeprefix('eitbench.')}:{top_level_name}"
        if old_path not in INTERNAL_CLASSES and top_level_name in eitbench.__all__:
            owner = getattr(eitbench, top_level_name)
        else:
            owner = pkgutil.resolve_name(f"eitbench.{INTERNAL_CLASSES.get(old_path, old_path)}")
        if not method_name:
            return owner
        return getattr(owner, _get_renamed_attributes(owner).get(method_name, method_name))

    def load_build(self) -> None:
        """Migrate the state on top of the stack, then set it on its instance."""
        instance, state = self.stack[-2:]
        if isinstance(state, dict) and _get_class_names(type(instance)):
            _migrate_state(type(instance), state)
        super().load_build()  # type: ignore[misc]

    dispatch: ClassVar[dict[int, Any]] = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: load_build}


def loads(content: bytes) -> Any:
    """Unpickle `content`, which is in format 1."""
    return Unpickler(BytesIO(content)).load()


def migrate_in_memory_module(source: bytes) -> bytes:
    """Make the generated module of a class from memory unpickle that class through `loads`."""
    return source.replace(
        b"import pickle\n", b"from eitbench.models import migration as pickle\n", 1
    )


def _get_class_names(cls: type) -> list[str]:
    """Return the names of eitbench's classes among `cls` and its bases, the bases first."""
    return [base.__name__ for base in cls.__mro__[::-1] if base.__module__.startswith("eitbench.")]


def _get_renamed_attributes(cls: type) -> dict[str, str]:
    tables = (RENAMED_ATTRIBUTES.get(name, {}) for name in _get_class_names(cls))
    return {old: new for table in tables for old, new in table.items()}


def _migrate_state(cls: type, state: State) -> None:
    attributes = state["__dict__"] if issubclass(cls, pydantic.BaseModel) else state
    namespaces = [attributes]
    if issubclass(cls, torch.nn.Module):
        namespaces += [state[registry] for registry in MODULE_REGISTRIES]
    renames = _get_renamed_attributes(cls)
    for namespace in namespaces:
        renamed = {renames.get(name, name): value for name, value in namespace.items()}
        namespace.clear()
        namespace.update(renamed)
    for name in _get_class_names(cls):
        if name in STATE_UPGRADES:
            STATE_UPGRADES[name](attributes)
    if issubclass(cls, pydantic.BaseModel):
        # A field that was added since then takes its default, as it does in a dataclass.
        for name, field in cls.model_fields.items():
            if name not in attributes and not field.is_required():
                attributes[name] = field.get_default(call_default_factory=True)
