import pytest

from tests.support.python_projects import make_python_project


@pytest.fixture
def project(tmp_path, key, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KBUILD_SIGNING_KEY", str(key.private))
    return make_python_project(tmp_path / "a project", key)


@pytest.fixture
def refusal(capsys):
    """What a hook prints as it ends the process."""

    def of(hook, *arguments, **settings):
        with pytest.raises(SystemExit) as caught:
            hook(*arguments, **settings)
        assert caught.value.code
        return capsys.readouterr().err

    return of
