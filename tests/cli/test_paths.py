"""Paths as users type them."""


def test_a_tilde_that_names_no_user_is_part_of_the_name(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KBUILD_CACHE_DIR", "~no-such-user")
    assert f"{tmp_path}/~no-such-user" in cli("cache").stdout
    outcome = cli("build", "--ferrum", "~no-such-user/ferrum", "--json")
    assert (outcome.status, outcome.kinds) == (2, ["UnreadableInput"])
