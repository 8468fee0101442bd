"""Data, losses and training loops."""

import importlib.util

for _module in ("torch", "tokenizers", "huggingface_hub"):
    if importlib.util.find_spec(_module) is None:
        raise ModuleNotFoundError(
            f"training needs {_module}. In a checkout of ratchet_trt, run: pip install '.[train]'",
            name=_module,
        )
