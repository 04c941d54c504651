"""Frozen value classes for code that a profiled program loads, written as attrs classes are.

Importing attrs and building classes with it would double what a capture adds to a program's start. These are made
without it, and still pass for its own: `attrs.evolve`, `attrs.asdict` and `attrs.fields` work on them.
"""

from collections.abc import Callable
from operator import attrgetter
from types import FunctionType
from typing import TYPE_CHECKING, Any

__all__ = ["MISSING", "as_dict", "defaults", "evolve", "field", "frozen", "plentiful", "types_of"]


class _Missing:
    def __repr__(self) -> str:
        return "MISSING"


MISSING: Any = _Missing()


class _Field:
    """Takes the arguments of `attrs.field` that profspec uses."""

    __slots__ = ("arguments", "converter", "factory", "given_default", "make_default", "name", "parameter")

    def __init__(
        self, *, default: Any = MISSING, factory: Callable[[], Any] | None = None, **rest: Any
    ) -> None:
        self.name = self.parameter = ""
        self.factory = factory
        self.given_default, self.converter, self.arguments = default, rest.get("converter"), rest
        self.make_default: Callable[[Any], Any] | None = (lambda _: factory()) if factory else None

    def default(self, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Decorates a method that works the default out from the fields before this one."""
        self.make_default = method
        return method

    def has(self, role: str) -> bool:
        return bool(self.arguments.get(role, role != "kw_only"))

    @property
    def is_optional(self) -> bool:
        return self.given_default is not MISSING or self.make_default is not None


class _OnFirstUse:
    """A class attribute that is made when it is first looked up."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: object, _: type | None = None) -> Any:
        made = self._make(self._owner)
        setattr(self._owner, self._name, made)
        return made.__get__(instance) if callable(made) and instance is not None else made


def _frozen(draft: type | None = None, *, kw_only: bool = False) -> Any:
    if draft is None:
        return lambda draft: _frozen(draft, kw_only=kw_only)
    names = tuple(draft.__annotations__)
    body = {key: value for key, value in vars(draft).items() if key not in ("__dict__", "__weakref__")}
    inherited = all_fields = getattr(draft, "_value_fields", ())
    for name in names:
        given = body.pop(name, MISSING)
        each = given if isinstance(given, _Field) else _Field(default=given)
        each.name, each.parameter = name, name.lstrip("_")
        each.arguments.setdefault("kw_only", kw_only)
        all_fields += (each,)
    compared = [each for each in all_fields if each.has("eq")]
    made = {
        "__qualname__": draft.__qualname__,
        "__slots__": names if inherited else (*names, "__weakref__"),
        "__match_args__": tuple(
            each.name for each in all_fields if each.has("init") and not each.has("kw_only")
        ),
        "_value_fields": all_fields,
        "_compared": attrgetter("__class__", *(each.name for each in compared)),
        "_hashed": attrgetter("__class__", *(each.name for each in compared if each.has("hash"))),
        "__init__": _OnFirstUse(_initializer),
        "__attrs_attrs__": _OnFirstUse(_attributes),
        "__setattr__": _OnFirstUse(lambda _: _frozen_by_attrs().__setattr__),
        "__delattr__": _OnFirstUse(lambda _: _frozen_by_attrs().__delattr__),
    }
    return type(draft.__name__, draft.__bases__, _METHODS | made | body)


def _initializer(cls: Any) -> Callable[..., None]:
    """It has real parameters, so Python binds the arguments and words the errors of a wrong call."""
    given = [each for each in cls._value_fields if each.has("init")]
    positional = [each for each in given if not each.has("kw_only")]
    keywords = [each for each in given if each.has("kw_only")]
    names = ("self", *(each.parameter for each in positional + keywords))
    code = _template.__code__.replace(
        co_name="__init__",
        co_argcount=1 + len(positional),
        co_kwonlyargcount=len(keywords),
        co_nlocals=len(names),
        co_varnames=names,
    )
    initializer = FunctionType(code, globals())
    initializer.__qualname__, initializer.__module__ = f"{cls.__qualname__}.__init__", cls.__module__
    initializer.__defaults__ = tuple(each.given_default for each in positional if each.is_optional)
    initializer.__kwdefaults__ = {each.parameter: each.given_default for each in keywords if each.is_optional}
    types = types_of(cls)
    initializer.__annotations__ = {each.parameter: types[each.name] for each in given if not each.converter}
    initializer.__annotations__["return"] = None
    return initializer


def _template() -> None:
    _fill(locals())


def _fill(arguments: dict[str, Any]) -> None:
    self = arguments["self"]
    for each in self._value_fields:
        value = arguments.get(each.parameter, each.given_default)
        if value is MISSING and each.make_default:
            value = each.make_default(self)
        object.__setattr__(self, each.name, each.converter(value) if each.converter else value)
    if hasattr(self, "__attrs_post_init__"):
        self.__attrs_post_init__()


def _compiled_initializer(cls: Any) -> Callable[..., None]:
    """Slower to make and three times as quick to call."""
    initializer = _initializer(cls)
    names = initializer.__code__.co_varnames[1:]
    source = f"def __init__(self, {', '.join(names)}): {'; '.join(f'set_{n}(self, {n})' for n in names)}"
    scope: dict[str, Any] = {"__name__": cls.__module__}
    scope |= {f"set_{name}": getattr(cls, name).__set__ for name in names}
    # Given text, `exec` would make the interpreter forget that it is exiting for a KeyboardInterrupt.
    exec(compile(source, f"<{cls.__name__}>", "exec"), scope)
    compiled: Callable[..., None] = scope["__init__"]
    compiled.__defaults__, compiled.__annotations__ = initializer.__defaults__, initializer.__annotations__
    compiled.__qualname__, compiled.__module__ = initializer.__qualname__, cls.__module__
    return compiled


def plentiful(cls: Any) -> Any:
    """For a value class that is made by the million. Its fields are positional, and stored as they are given."""
    cls.__init__ = first_use = _OnFirstUse(_compiled_initializer)
    first_use.__set_name__(cls, "__init__")
    return cls


def types_of(cls: Any) -> dict[str, Any]:
    """Each field's type by its name. Unlike `typing.get_type_hints`, it never imports a module."""
    return {name: kind for base in cls.__mro__[-2::-1] for name, kind in base.__annotations__.items()}


def _attributes(cls: Any) -> Any:
    """The fields as attrs describes them. Only its own functions ask, so it is loaded by then."""
    import attrs

    types, described = types_of(cls), {}
    for each in cls._value_fields:
        default = attrs.NOTHING if each.given_default is MISSING else each.given_default
        if each.factory:
            default = attrs.Factory(each.factory)
        elif each.make_default:
            default = attrs.Factory(each.make_default, takes_self=True)
        described[each.name] = attrs.field(default=default, type=types[each.name], **each.arguments)
    return attrs.fields(attrs.make_class(cls.__name__, described, init=False, repr=False, eq=False))


def defaults(cls: Any) -> dict[str, Any]:
    """Each field's default by its name, in order. It is `MISSING` for a field without a constant one."""
    return {each.name: each.given_default for each in cls._value_fields}


def as_dict(value: Any) -> dict[str, Any]:
    """The fields by name. Unlike `attrs.asdict`, it leaves what they hold as it is."""
    return {each.name: getattr(value, each.name) for each in value._value_fields}


def _evolve(value: Any, /, **changes: Any) -> Any:
    kept = {each.parameter: getattr(value, each.name) for each in value._value_fields if each.has("init")}
    return type(value)(**kept | changes)


def _equals(self: Any, other: Any) -> Any:
    return self._compared(self) == self._compared(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(self._hashed(self))


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in self._value_fields if each.has("repr"))
    return f"{type(self).__qualname__.rpartition('>.')[2]}({', '.join(shown)})"


def _restore(self: Any, state: dict[str, Any]) -> None:
    for name, value in state.items():
        object.__setattr__(self, name, value)


def _frozen_by_attrs() -> Any:
    """attrs knows a frozen base class by the very function that refuses its changes."""
    import attrs

    return attrs.make_class("Frozen", {}, frozen=True)


_METHODS = {
    "__eq__": _equals,
    "__hash__": _hash,
    "__repr__": _repr,
    "__getstate__": as_dict,
    "__setstate__": _restore,
    "__replace__": _evolve,
}

if TYPE_CHECKING:
    from attrs import evolve, field, frozen
else:
    evolve, field, frozen = _evolve, _Field, _frozen
