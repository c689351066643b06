"""The table of rules, by the name of the op. Each file here has one `RULE`."""

import importlib
import pkgutil

_RULES = [importlib.import_module(f"{__name__}.{file.name}").RULE for file in pkgutil.iter_modules(__path__)]
TABLE = {name: rule for rule in _RULES for name in rule.names}
