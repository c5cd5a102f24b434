from farcheck.local import lasting_secret


def test_a_folders_secret_is_private_and_lasts_unless_it_is_damaged(tmp_path):
    secret = lasting_secret(folder := tmp_path / "new" / "data")
    assert secret == lasting_secret(folder) != lasting_secret(tmp_path)
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / "secret")] == [0o700, 0o600]
    (folder / "secret").write_text("x")
    assert len(lasting_secret(folder)) == len(lasting_secret(folder / "secret")) == len(secret)
