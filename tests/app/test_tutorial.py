import re
from pathlib import Path

from figures import below

PAGE = Path(__file__).parents[2] / "docs" / "tutorial-coupled-model.md"


def test_a_new_coupled_model_and_its_inference_take_few_lines():
    text = PAGE.read_text().partition("## On your own mesh")[0]
    code = "".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert "infer(" in code
    below("Lines of the tutorial's new coupled model and its inference", code.count("\n"), 60)
