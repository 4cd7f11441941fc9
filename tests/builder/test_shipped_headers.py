"""A bundle ships the public headers, all that they include in any branch, and no other."""

import pytest

from tests.support.programs import run
from tests.support.projects import contents

pytestmark = pytest.mark.slow

DECLARATION = '\nextern "C" int answer(void);\n'

# The public header, and what is shipped beside it.
CASES = {
    "through others": ('#include "detail/types.h"', {"detail/types.h", "value.h"}),
    "in a branch not taken": ('#ifdef _WIN32\n#include "windows.h"\n#endif', {"windows.h"}),
    "by a macro": ('#define CHOSEN "windows.h"\n#include CHOSEN', {"windows.h"}),
    "in a comment": ("/*\n#include <private.h>\n*/", set()),
    "in a string": ('inline auto text = R"(\n#include <private.h>\n)";', set()),
    "only asked about": ("#if __has_include(<private.h>)\n#endif", set()),
}


@pytest.mark.parametrize("case", CASES)
def test_a_public_header_is_shipped_with_those_that_it_includes(project, case):
    text, included = CASES[case]
    project.write({"api/answer.h": text + DECLARATION, "api/windows.h": ""})
    project.write({"api/detail/types.h": "#include <value.h>\n", "include/private.h": "// ours"})
    project.extend('headers = ["api/answer.h"]').build()
    shipped = project.out / "include"
    assert {*contents(shipped)} == {"answer.h", "kbuild/descriptor.h", *included}
    run("g++", "-fsyntax-only", f"-I{shipped}", "-x", "c++", shipped / "answer.h")
