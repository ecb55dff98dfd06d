"""Every operation says what it does to the type, and to a field of each role."""

import inspect
import typing

import pytest

from batchload.graph import operations as op
from batchload.graph import roles
from batchload.graph.types import Role

OPERATIONS = typing.get_args(op.Operation)


def test_every_record_is_listed_as_an_operation():
    classes = [cls for _, cls in inspect.getmembers(op, inspect.isclass)]
    assert {cls for cls in classes if cls.__module__ == op.__name__} == set(OPERATIONS)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_declares_its_result_and_a_rule_for_each_role(operation):
    assert callable(operation.result)
    assert all(callable(roles.rule_for(operation, role)) for role in Role)


def test_a_missing_rule_raises():
    class Shear(op.Crop):
        pass

    with pytest.raises(NotImplementedError, match=r"Shear has no rule for Role\.MASK"):
        roles.follow([Shear(0, 0, 1, 1)], Role.MASK, None)
