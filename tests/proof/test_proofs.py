"""The induction, the library's equality with the spec, and the controls of all proofs."""

import pytest

from . import contracts, controls, equivalence, induction, laws
from .prove import proofs_in, require

pytestmark = pytest.mark.timeout(7200)  # a busy machine must not fail a proof

MODULES = (laws, contracts, induction, equivalence)
# Only `make deep` has time for these. Each names the cases that no other proof of its module comes to.
LONG = {
    "a_claim_is_safe": {"claim", "missed"},
    "running_now_is_safe": {"run_now"},
    "an_update_of_the_times_is_safe": set(),
    "run_now_agrees": {"run_now"},
    "an_update_of_the_times_agrees": set(),
    "an_update_of_the_rest_agrees": {"update", "nothing left"},
    "claim_agrees": {"claim", "missed"},
}


def each_of(*modules):
    return pytest.mark.parametrize("module", modules, ids=lambda module: module.__name__.rpartition(".")[2])


def test_each_proof_has_a_control_and_each_control_its_place():
    assert sorted(controls.FAULTS) == sorted(name for module in MODULES for name in proofs_in(module))
    assert all(map(controls.faulty_code, controls.FAULTS))


@pytest.mark.slow
@each_of(*MODULES)
def test_each_proof_refutes_its_planted_fault(module, reached):
    reached("faults refuted by proofs", len(require("refuted", module, proofs_in(module), "--control")))


@pytest.mark.slow
@each_of(contracts, induction, equivalence)
def test_the_short_proofs_hold_and_no_case_is_assumed_away(module, reached):
    found = require("proved", module, [name for name in proofs_in(module) if name not in LONG])
    left = [LONG[name] for name in proofs_in(module) if name in LONG]
    assert set().union(*(each["cases"] for each in found), *left) >= module.CASES
    reached("proofs confirmed over all paths", len(found))


@pytest.mark.deep
@each_of(contracts, induction, equivalence)
def test_all_proofs_hold_and_no_case_is_assumed_away(module, reached):
    found = require("proved", module, proofs_in(module))
    assert set().union(*(each["cases"] for each in found)) >= module.CASES
    reached("proofs confirmed over all paths", len(found))
