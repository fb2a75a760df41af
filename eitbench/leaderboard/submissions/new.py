"""`eitbench new`: writes a small working method from a template."""

from pathlib import Path
from string import Template

from eitbench.errors import UsageError
from eitbench.loading.discovery import check_new_name, get_method_path

TEMPLATE_DIRECTORY = Path(__file__).parent / "starters"


def create_method_file(name: str, is_completer: bool = False) -> Path:
    """Write the method `name` into the working directory, and return the path of its file."""
    check_new_name(name)
    path = get_method_path(name)
    kind = "completer" if is_completer else "reconstructor"
    template = Template((TEMPLATE_DIRECTORY / f"{kind}.txt").read_text(encoding="utf-8"))
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(template.substitute(name=name, class_name=f"My{kind.title()}"))
    except FileExistsError:
        raise UsageError(f"{path} already exists: choose another name than {name!r}") from None
    return path
