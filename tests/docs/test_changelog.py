"""pip replaces an installed farcheck only if the version differs, so the newest changes need their own."""

import re
import tomllib

from tests.support.manual import ROOT, text_of


def test_the_package_has_the_version_of_the_newest_changes():
    newest, *earlier = re.findall(r"(?m)^## (.*)", text_of(ROOT / "CHANGELOG.md"))
    assert tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]["version"] == newest
    assert newest not in earlier
