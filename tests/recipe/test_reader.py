import msgspec
import pytest

from kbuild.errors import InvalidRecipe, UnreadableInput
from kbuild.llm.ferrum import built_in_requirements, find_recipe
from kbuild.recipe.reader import MAX_BYTES
from tests.support.projects import RECIPE

PIN = f'[pins.up]\npackage = "up"\nversion = "1"\nsha256 = "{"a" * 64}"\n'
MATRIX = '[[units.answer.variants]]\nname = "w{width}"\nsource = "v.cu"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "kbuild.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return find_recipe(path)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + RECIPE,
        RECIPE.replace("\n", "\r\n"),
        RECIPE.replace(" = ", "\t=  ").replace("\n", "  \n  "),
        RECIPE.replace('"', "'").rstrip(),
        "format = 1\n" + RECIPE,
    ],
    ids=["byte-order mark", "Windows line ends", "spacing", "single quotes", "format named"],
)
def test_a_recipe_as_people_save_it_is_the_clean_one(load, saved):
    assert load(saved) == load(RECIPE)


UNREADABLE = {
    "UTF-16": (RECIPE.encode("utf-16"), "save it as UTF-8"),
    "Latin-1": (("# café\n" + RECIPE).encode("latin-1"), "save it as UTF-8"),
    "curly quotes": (RECIPE.replace('"demo"', "\u201cdemo\u201d"), "line 2"),
    "too large": (RECIPE + "#" * MAX_BYTES, "at most"),
    "too deep": ("a = " + "[" * 5000 + "]" * 5000, "nested"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_an_unreadable_recipe_names_the_cause(load, case):
    text, cause = UNREADABLE[case]
    with pytest.raises(UnreadableInput, match=cause):
        load(text)


def test_a_missing_recipe_names_the_built_in_one(tmp_path):
    with pytest.raises(UnreadableInput, match="ferrum"):
        find_recipe(tmp_path / "ferum")


def edited(old, new):
    assert old in RECIPE
    return RECIPE.replace(old, new)


FAULTS = {
    "newer format": ("format = 2\nnovelty = 1\n" + RECIPE, "format", "newer kbuild"),
    "unknown table": (edited("[units.", "[unit."), "unit", "did you mean units?"),
    "unknown key": (edited("sources", "sorces"), "units.answer.sorces", "did you mean sources?"),
    "unknown inner key": (
        RECIPE + MATRIX + "trait.width = 1",
        "units.answer.variants[0].trait",
        "did you mean traits?",
    ),
    "missing key": (edited('sources = ["answer.c"]', ""), "units.answer", "`sources`"),
    "no exports key": (edited('exports = ["answer"]', ""), "units.answer.exports", "declare"),
    "wrong type": (edited('"1.0"', "1.0"), "bundle.version", "Expected `str`"),
    "no export": (edited('["answer"]', "[]"), "units.answer.exports", "at least one"),
    "export twice": (edited('["answer"]', '["a", "a"]'), "units.answer.exports", "2 times"),
    "linker script": (edited('["answer"]', '["a; *"]'), "units.answer.exports", "C identifier"),
    "C code": (edited("demo.cuda.answer", 'x\\");f(\\"'), "units.answer.operator", "letters"),
    "path as unit": (edited("units.answer", 'units."../x"'), "units", "C identifier"),
    "path as name": (edited('"demo"', '"../demo"'), "bundle.name", "letters"),
    "line after name": (edited('"demo"', '"demo\\n"'), "bundle.name", "letters"),
    "backslashes": (edited('"answer.c"', "'src\\a.c'"), "units.answer.sources", "forward slashes"),
    "shell in flag": (RECIPE + 'flags = ["-DX=$(id)"]', "units.answer.flags", "one argument"),
    "include flag": (RECIPE + 'flags = ["-Xcompiler=-Ia"]', "units.answer.flags", "include_dirs"),
    "arch flag": (RECIPE + 'flags = ["-arch=sm_90"]', "units.answer.flags", "--arch"),
    "lines in macro": (RECIPE + 'defines.A = "1\\n#error"', "units.answer.defines.A", "one line"),
    "unknown pin": (edited('"include"', '"@upp/x"') + PIN, "units.answer.include_dirs", "mean up?"),
    "short digest": (RECIPE + PIN.replace("aaaa", "a"), "pins.up.sha256", "64 hexadecimal"),
    "two origins": (RECIPE + PIN + 'url = "file:///a"', "pins.up", "either"),
    "first variants without a source": (
        RECIPE + MATRIX.replace('source = "v.cu"', "traits.width = 1"),
        "units.answer.variants[0]",
        "`source`",
    ),
    "variants alike": (
        RECIPE + MATRIX + "traits = { width = 1, depth = [1, 2] }",
        "units.answer.variants",
        "w1 occurs 2 times",
    ),
    "too many variants": (
        RECIPE + MATRIX + "".join(f"traits.t{n} = [1, 2, 3]\n" for n in range(40)),
        "units.answer.variants",
        "at most",
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_refused_with_its_place(load, case):
    text, place, reason = FAULTS[case]
    with pytest.raises(InvalidRecipe) as refusal:
        load(text)
    assert refusal.value.place == place
    assert reason in refusal.value.reason


def test_a_matrix_gives_one_variant_for_each_combination(load):
    matrix = MATRIX.replace("w{width}", "{type}x{width}")
    recipe = load(RECIPE + matrix + 'traits = { type = ["f16", "f32"], width = [-1, 4], op = "a" }')
    variants = recipe.units["answer"].variants
    assert [variant.name for variant in variants] == ["f16x-1", "f16x4", "f32x-1", "f32x4"]
    assert variants[1].traits == {"type": "f16", "width": 4, "op": "a"}


def test_a_table_without_a_source_continues_the_one_before(load):
    first = MATRIX + "traits.width = 1\nkernels.fill = 2\ndefault = false\n"
    more = "[[units.answer.variants]]\ntraits.width = 2\n"
    other = MATRIX.replace("v.cu", "u.cu") + "traits.width = 3\n"
    variants = load(RECIPE + first + more + other).units["answer"].variants
    assert [(each.name, each.source, each.kernels, each.default) for each in variants] == [
        ("w1", "v.cu", {"fill": 2}, False),
        ("w2", "v.cu", {"fill": 2}, True),
        ("w3", "u.cu", None, True),
    ]


def test_the_built_in_recipe_is_an_ordinary_file(load):
    built_in = find_recipe("ferrum")
    copy = load(built_in.path.read_bytes())
    assert msgspec.structs.replace(copy, path=built_in.path) == built_in
    assert sum(len(built_in.units[name].exports) for name in built_in.required_units) == 20


def test_a_verifier_reads_the_built_in_recipe_as_a_build_does():
    assert built_in_requirements() == find_recipe()


def test_a_units_traits_are_those_of_each_variant_that_does_not_state_its_own(load):
    recipe = load(RECIPE + "traits = { width = 1, depth = 2 }\n" + MATRIX + "traits.width = [3, 4]")
    (unit,) = recipe.units.values()
    assert [each.traits for each in unit.variants] == [{"width": n, "depth": 2} for n in (3, 4)]
