from fissile.language.objects.ownership import is_users_code
from fissile.language.trace.scope import installed_package


def test_a_library_is_known_wherever_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "scikit_learn-1.5.dist-info").mkdir()
    (tmp_path / "scikit_learn-1.5.dist-info/RECORD").write_text("sklearn/base.py,sha256=0,1\n")
    monkeypatch.syspath_prepend(tmp_path)
    for folder in (tmp_path, tmp_path / "site-packages"):
        assert installed_package(str(folder / "sklearn/base.py")) == "sklearn"
        assert not is_users_code(str(folder / "sklearn/base.py"))
    assert installed_package(str(tmp_path / "app/main.py")) is None
    assert is_users_code(str(tmp_path / "app/main.py"))
