"""Begins the captures of a Python that was spawned, and returns. Whatever happens here, the child runs."""

import os
import sys

import profspec
from profiling_spec.options import ProfileOptions
from profiling_spec.switches import capture_disabled
from profspec.capture.children.orders import Orders
from profspec.capture.plan import make_plan
from profspec.capture.selection import trust_plugin_settings
from profspec.capture.shadowing import give_way_to_own_modules


def arrive(text: str, modules_before: set[str], home: str | None = None) -> None:
    for orders in Orders.from_text(text):
        join(orders)
    give_way_to_own_modules(set(sys.modules) - modules_before, home)


def join(orders: Orders) -> None:
    if not orders.still_stand():
        return
    if capture_disabled():
        orders.refuse("PROFSPEC_DISABLE is set in its environment")
    elif orders.version != profspec.__version__:
        orders.refuse(f"it has profspec {profspec.__version__}, and the session has {orders.version}")
    else:
        try:
            _begin(orders)
        except (Exception, SystemExit) as error:
            orders.refuse(str(error) or type(error).__name__)


def _begin(orders: Orders) -> None:
    options = ProfileOptions.from_json(orders.options)
    trust_plugin_settings(options)
    plan = make_plan(options, work_callbacks=orders.work_callbacks)

    # These need the extension, and the plan has the better words for an interpreter that cannot have it.
    from profspec.capture.children.family import Descent
    from profspec.capture.live import begin_in_child
    from profspec.native import _native

    board = None
    if orders.board:
        descriptor = os.open(orders.board, os.O_RDWR)
        try:
            board = _native.Board(descriptor, False)
        finally:
            os.close(descriptor)
    _native.hold_signals(True)
    try:
        begin_in_child(plan, Descent(orders, board))
    finally:
        _native.hold_signals(False)
