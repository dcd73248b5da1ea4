"""Check calls against the signatures that the real compiled bindings declare."""

import re

_PLAIN_TYPES = {
    "int": int,
    "SupportsInt": int,
    "float": float,
    "SupportsFloat": float,
    "bool": bool,
    "List": list,
    "list": list,
    "Sequence": list,
    "str": str,
    "buffer": bytes,
    "Buffer": bytes,
}


def _matches_signature(bindings, signature, arguments):
    parameters = re.search(r"\(self: [\w.]+,? ?(.*)\) ->", signature)[1]
    declared = re.findall(r"(?:^|, )\w+: ([\w.:]+)[^,=]*(=)?", parameters)
    if not sum(not default for _, default in declared) <= len(arguments) <= len(declared):
        return False
    for (type_name, _), argument in zip(declared, arguments, strict=False):
        name = re.split("[.:]", type_name)[-1]
        expected_type = _PLAIN_TYPES.get(name) or getattr(bindings, name)
        if not (
            isinstance(argument, expected_type)
            or getattr(argument, "real_class", None) is expected_type
        ):
            return False
    return True


def check_call(bindings, function, arguments):
    signatures = [line for line in function.__doc__.splitlines() if "(self: " in line]
    assert any(_matches_signature(bindings, signature, arguments) for signature in signatures), (
        signatures,
        arguments,
    )


class CheckedMock:
    """A mock of a real class that checks each call's signature. `members` implements it."""

    def __init__(self, bindings, class_name, /, **members):
        vars(self).update(
            bindings=bindings, real_class=getattr(bindings, class_name), members=members
        )

    def __getattr__(self, name):
        member = getattr(self.real_class, name)
        if isinstance(member, property):
            return self.members[name]

        def call_checked(*arguments):
            check_call(self.bindings, member, arguments)
            return self.members[name](*arguments)

        return call_checked

    def __setattr__(self, name, value):
        setter = getattr(self.real_class, name).fset
        expected_type = re.search(r", \w+: ([\w.:]+)", setter.__doc__)[1]
        assert isinstance(value, getattr(self.bindings, re.split("[.:]", expected_type)[-1])), (
            name,
            value,
        )
        self.members[name] = value


def create_override_caller(bindings, instance):
    """Return a function that calls an overriding method, checked against the base's signature."""

    def call_override(name, *arguments):
        declared = next(
            vars(base)[name] for base in type(instance).__mro__[1:] if name in vars(base)
        )
        check_call(bindings, declared, arguments)
        return vars(type(instance))[name](instance, *arguments)

    return call_override
