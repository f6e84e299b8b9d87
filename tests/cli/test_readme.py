import re
import runpy
from pathlib import Path

README = Path(__file__).parents[2] / "README.md"


def test_the_examples_run_on_the_cpu(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    script = tmp_path / "readme.py"
    script.write_text("\n".join(examples), encoding="utf-8")
    runpy.run_path(str(script))
