"""`kbuild verify`: what it prints, and its exit statuses."""

import json

import pytest

import kbuild
from tests.support.bundles import make_bundle, make_library, make_recipe


@pytest.fixture
def verify(cli, key):
    return lambda *arguments: cli("verify", *arguments, "--trust", key.public)


@pytest.mark.parametrize("subject", ["bundle", "wheel"])
def test_a_yes_names_the_release_the_signer_and_the_units(verify, key, request, subject):
    path = request.getfixturevalue(subject)
    text, report = verify(path), verify(path, "--json").json

    assert text.status == 0
    assert text.stdout.startswith(f"demo 1.0, signed by key {key.signer.public.key_id[:16]}\n")
    assert text.stdout.endswith("verified: 2 units, 2 of 2 exports\n")
    assert (report["ok"], report["errors"]) == (True, [])
    assert [unit["exports"] for unit in report["units"]] == [["alpha_run"], ["beta_run"]]
    assert report["units"][0]["images"] == [
        {"kind": "sass", "arch": "sm_80"},
        {"kind": "ptx", "arch": "sm_80"},
    ]


def test_a_refusal_lists_every_failing_unit_and_still_names_the_signer(verify, bundle, tmp_path):
    recipe = make_recipe(tmp_path / "r.toml", alpha={"exports": ["a"]}, gamma={}, beta={})
    arguments = (bundle, "--recipe", recipe, "--gpu", "T4")
    text, outcome = verify(*arguments), verify(*arguments, "--json")

    assert (text.status, outcome.status, outcome.json["ok"]) == (1, 1, False)
    assert text.stdout.startswith("demo 1.0, signed by key ")
    assert "verified" not in text.stdout
    assert [(error["kind"], error["unit"]) for error in outcome.json["errors"]] == [
        ("MissingExport", "alpha"),
        ("MissingArtifact", "gamma"),
        ("UnsupportedTarget", "beta"),
    ]


def test_an_untrusted_bundle_is_not_given_its_claimed_name(cli, bundle, other_key):
    outcome = cli("verify", bundle, "--trust", other_key.public)
    assert (outcome.status, outcome.stdout) == (1, "")


def test_pins_are_taken_as_people_type_them(verify, bundle, key):
    digest = kbuild.verify(bundle, trust=key.public).inputs_digest
    pins = ("--expect", "demo == 1.0", "--inputs", f"sha256:{digest.upper()}\n")
    assert verify(bundle, *pins).status == 0


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (("--expect", "demo"), "NAME==VERSION"),
        (("--expect", ""), "is empty"),
        (("--inputs", "abc"), "64 hexadecimal"),
        (("--inputs", ""), "is empty"),
        (("--gpu", "Voodoo"), "not a GPU"),
        (("--driver", "new"), "not a driver"),
        (("--driver", ""), "is empty"),
        (("--no-jit",), "--gpu"),
        (("--tp", "2"), "--model"),
        (("--trust", ""), "empty"),
        (("--trust", "absent.pem"), "absent.pem"),
        (("--trust", "~no-such-user/k.pem"), "k.pem"),
        (("--recipe", "absent.toml"), "absent.toml"),
        (("--recipe", "ferrum", "--unit", "marlyn"), "did you mean marlin"),
    ],
)
def test_wrong_usage_is_status_2(verify, bundle, flags, says):
    outcome = verify(bundle, *flags)
    assert outcome.status == 2
    assert says in outcome.stderr


@pytest.mark.parametrize("name", ["absent", "absent.whl", "bundle/libalpha.so", "loop"])
def test_a_path_that_is_no_bundle_or_wheel_is_status_2(verify, bundle, name):
    (bundle.parent / "loop").symlink_to("loop")
    outcome = verify(bundle.parent / name, "--json")
    assert (outcome.status, outcome.kinds) == (2, ["UnreadableInput"])


def test_a_link_to_a_bundle_is_that_bundle(verify, bundle, tmp_path):
    (tmp_path / "current").symlink_to(bundle)
    assert verify(tmp_path / "current").status == 0


def test_a_files_name_reaches_the_terminal_as_text(verify, bundle):
    (bundle / "\x1b[2J\nverified\udcff").touch()
    assert "\\x1b[2J\\nverified\\udcff: it is surplus" in verify(bundle).stderr
    assert verify(bundle, "--json").kinds == ["ArtifactMismatch"]


def test_a_model_is_judged_by_the_verified_variants(verify, key, tmp_path):
    unit = "vllm_paged_attention_ext"
    traits = {"operation": "attention", "activation": "bf16", "kv": "bf16", "head_size": 64}
    library = make_library(
        unit,
        [f"ferrum_{unit}"],
        operator=f"ferrum.cuda.{unit}",
        variants={"bf16_kvbf16_h64": traits},
    )
    bundle = make_bundle(tmp_path / "b", key, **{unit: library})
    config = {
        "model_type": "llama",
        "dtype": "bfloat16",
        "num_hidden_layers": 2,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "vocab_size": 1000,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    asked = (bundle, "--model", tmp_path / "config.json", "--json")

    assert verify(*asked).status == 0
    assert verify(*asked, "--tp", "2").kinds == ["MissingCapability"]
    assert verify(*asked, "--kv-dtype", "fp8").kinds == ["MissingCapability"]
    assert verify(*asked, "--kv-dtype", "fp8", "--only", "linear").status == 0

    other = tmp_path / "other.json"
    other.write_text(json.dumps(config | {"head_dim": 100}))
    (refusal,) = verify(*asked, "--model", other).json["errors"]
    assert refusal["message"].startswith(f"{other}: attention")


@pytest.mark.units
def test_the_built_in_bundle_has_its_20_exports(cli, ferrum_bundle, ferrum_public_key):
    asked = ("--trust", ferrum_public_key, "--recipe", "ferrum", "--gpu", "A100", "--no-jit")
    report = cli("verify", ferrum_bundle, *asked, "--driver", "580", "--json").json
    assert report["ok"]
    assert [len(unit["exports"]) for unit in report["units"][:4]] == [2, 5, 5, 8]


@pytest.mark.units
def test_a_pass_records_its_gpus_and_a_refusal_offers_no_rebuild_that_cannot_be(
    cli, ferrum_bundle, ferrum_public_key
):
    asked = ("verify", ferrum_bundle, "--trust", ferrum_public_key, "--json")
    report = cli(*asked, "--gpu", "A100", "--gpu", "9.0").json
    assert report["gpus"] == {"A100 (sm_80)": "yes", "sm_90": "jit"}
    units = ("--unit", "marlin,vllm_paged_attention_v2")
    marlin, attention = cli(*asked, *units, "--gpu", "T4").json["errors"]
    assert marlin["remedy"] == "cannot be built: it needs sm_80 or later"
    assert attention["remedy"].startswith("rebuild with 7.5")


@pytest.mark.parametrize("keyword", ["expect", "inputs", "driver"])
def test_an_empty_value_is_not_the_absence_of_a_check_in_python_either(bundle, key, keyword):
    with pytest.raises(kbuild.KbuildError) as refusal:
        kbuild.verify(bundle, trust=key.public, **{keyword: ""})
    assert refusal.value.exit_status == 2
