"""One codemod per file. They only read and return text."""


def rules() -> list[str]:
    """The codemods' names, which are those of their files. Asking loads none of them."""
    import pkgutil

    return [found.name.replace("_", "-") for found in pkgutil.iter_modules(__path__) if not found.ispkg]
