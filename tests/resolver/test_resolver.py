"""Coverage and the order of the checks, on bundles that exist only in memory."""

import copy
import pickle

import pytest

import kbuild
from kbuild.bundle import integrity
from kbuild.bundle.contents import BundleContents, bundle_files
from kbuild.errors import InvalidUsage
from kbuild.files.sets import in_memory
from kbuild.llm.ferrum import find_recipe
from kbuild.resolver.request import Request
from kbuild.resolver.resolve import resolve
from tests.support.bundles import make_library, make_recipe


@pytest.fixture
def files_of(key):
    return lambda **units: bundle_files(BundleContents("demo", "1.0", units), [key.signer])


@pytest.fixture
def resolved(key, files_of):
    def run(request=None, **units):
        return resolve(in_memory(files_of(**units)), [key.signer.public], request or Request())

    return run


@pytest.fixture
def recipe(tmp_path):
    return lambda **units: find_recipe(make_recipe(tmp_path / "recipe.toml", **units))


def plain(*units):
    return {unit: make_library(unit) for unit in units}


def names(resolution):
    return [unit.name for unit in resolution.require()]


def failures(resolution):
    assert resolution.verified is None
    return [(error.kind, *error.facts.values()) for error in resolution.errors]


def test_units_come_in_the_recipes_order_and_once_each(resolved, recipe):
    request = Request(recipe=recipe(beta={}, alpha={}), units=("alpha", "beta", "alpha"))
    assert names(resolved(request, **plain("alpha", "beta"))) == ["beta", "alpha"]


def test_with_no_recipe_units_come_in_the_bundles_order(resolved):
    assert names(resolved(**plain("beta", "alpha"))) == ["beta", "alpha"]


def test_naming_units_leaves_the_others_out_of_the_result(resolved):
    verified = resolved(Request(units=("beta",)), **plain("alpha", "beta")).require()
    assert ("beta" in verified, "alpha" in verified, len(verified)) == (True, False, 1)
    assert verified["beta"].library == make_library("beta")


def test_each_failing_unit_gives_its_first_failure(resolved, recipe):
    wanted = {"exports": ["z", "b", "c"]}
    resolution = resolved(
        Request(recipe=recipe(absent={}, metal=wanted, short=wanted, long=wanted, alpha={})),
        long=make_library("long", ["b", "c", "z", "y", "x"]),
        short=make_library("short", ["c", "a"]),
        metal=make_library("metal", ["a"], backend="metal"),
        **plain("alpha"),
    )
    assert failures(resolution) == [
        ("MissingArtifact", "absent", "demo.cuda.absent"),
        ("WrongBackend", "metal", "metal"),
        ("MissingExport", "short", "b"),
        ("UnexpectedExport", "long", "x"),
    ]
    with pytest.raises(kbuild.MissingArtifact):
        resolution.require()


@pytest.mark.parametrize(
    "definition",
    [
        "int more(void) { return 0; }",
        "__attribute__((weak)) int more(void) { return 0; }",
        "int more = 1;",
        '__asm__(".pushsection .data\\n.globl more\\n.type more, %gnu_unique_object\\n'
        'more: .long 0\\n.popsection");',
    ],
    ids=["global", "weak", "data", "unique"],
)
def test_a_symbol_of_any_binding_is_an_export(resolved, recipe, definition):
    resolution = resolved(Request(recipe=recipe(alpha={})), alpha=make_library(source=definition))
    assert failures(resolution) == [("UnexpectedExport", "alpha", "more")]


@pytest.mark.parametrize(
    "source",
    ["int alpha_run = 1;", "int alpha_run(void); int caller(void) { return alpha_run(); }"],
    ids=["a variable", "only used"],
)
def test_a_required_name_counts_only_as_a_defined_function(resolved, recipe, source):
    library = make_library("alpha", [], source=source)
    resolution = resolved(Request(recipe=recipe(alpha={})), alpha=library)
    assert failures(resolution) == [("MissingExport", "alpha", "alpha_run")]


def test_a_weak_function_meets_a_requirement(resolved, recipe):
    library = make_library("alpha", [], source="__attribute__((weak)) void alpha_run(void) {}")
    assert names(resolved(Request(recipe=recipe(alpha={})), alpha=library)) == ["alpha"]


@pytest.mark.parametrize("mark", ["default", "required"])
def test_a_unit_that_is_not_required_is_checked_if_present(resolved, recipe, mark):
    request = Request(recipe=recipe(alpha={}, beta={mark: False}))
    assert names(resolved(request, **plain("alpha"))) == ["alpha"]
    assert names(resolved(request, **plain("alpha", "beta"))) == ["alpha", "beta"]
    wrong = resolved(request, beta=make_library("beta", ["other"]), **plain("alpha"))
    assert failures(wrong) == [("MissingExport", "beta", "beta_run")]


def test_a_unit_that_the_recipe_lacks_is_surplus_unless_units_are_named(resolved, recipe):
    units = plain("alpha", "beta")
    [(kind, file, reason)] = failures(resolved(Request(recipe=recipe(alpha={})), **units))
    assert (kind, file, "surplus" in reason) == ("ArtifactMismatch", "libbeta.so", True)
    assert names(resolved(Request(recipe=recipe(alpha={}), units=("alpha",)), **units)) == ["alpha"]


def test_an_operator_maps_back_to_its_unit(resolved, recipe):
    renamed = make_library("beta", ["alpha_run"], operator="demo.cuda.alpha")
    [(kind, _, reason)] = failures(resolved(Request(recipe=recipe(alpha={})), beta=renamed))
    assert kind == "ArtifactMismatch"
    assert "needs kbuild_alpha_descriptor" in reason


def test_a_built_in_operator_is_held_to_the_built_in_exports(resolved):
    short = make_library("marlin", ["marlin_cuda"], operator="ferrum.cuda.marlin")
    request = Request(known=find_recipe())
    assert failures(resolved(request, marlin=short)) == [
        ("MissingExport", "marlin", "marlin_cuda_moe")
    ]
    assert names(resolved(request, **plain("marlin"))) == ["marlin"]


def test_a_misspelt_unit_gets_a_suggestion(resolved, recipe):
    with pytest.raises(InvalidUsage, match="did you mean alpha"):
        resolved(Request(recipe=recipe(alpha={}), units=("alfa",)), **plain("alpha"))


def test_two_units_cannot_share_an_operator(files_of):
    with pytest.raises(kbuild.InvalidArtifact, match="2 of its units have the operator"):
        files_of(beta=make_library("beta", operator="demo.cuda.alpha"), **plain("alpha"))


def test_nothing_is_parsed_before_the_signature_and_every_digest_hold(
    files_of, key, other_key, monkeypatch
):
    files, parsed = files_of(**plain("alpha", "beta")), []
    for name in ("read_library", "decode_manifest"):
        real = getattr(integrity, name)
        monkeypatch.setattr(integrity, name, lambda *a, real=real: parsed.append(a[1]) or real(*a))
    damaged = in_memory(files | {"libbeta.so": b""})

    with pytest.raises(kbuild.BadSignature):
        resolve(damaged, [other_key.signer.public], Request())
    assert resolve(damaged, [key.signer.public], Request()).errors[0].file == "libbeta.so"
    assert parsed == []
    resolve(in_memory(files), [key.signer.public], Request()).require()
    assert len(parsed) == 4


def test_only_the_resolver_makes_a_verified_bundle(resolved):
    resolution = resolved(**plain("alpha"))
    for forge in (
        lambda: kbuild.VerifiedBundle(resolution.identity, list(resolution.verified)),
        lambda: type("Forged", (kbuild.VerifiedBundle,), {}),
        lambda: copy.copy(resolution.verified),
        lambda: pickle.dumps(resolution.verified),
    ):
        with pytest.raises(TypeError, match="VerifiedBundle"):
            forge()
