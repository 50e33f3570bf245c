"""Gives a simulated GPU to each test process that imports SGLang, however it was started. Loads no plugin."""

import gc
import sys


class SimulateFirst:
    def find_spec(self, name, path=None, target=None):
        if name == "sglang" and not vars(self):
            self.done = True
            gc.set_threshold(100_000, 100, 100)  # Imports get a quarter faster.
            from sglang_guards import sim
            from sglang_guards.launch.hooks import fewer_models, loopback, speedups

            loopback.install()
            sim.install("h200")
            fewer_models.install(["LlamaForCausalLM"])
            speedups.nap_when_polling()


sys.meta_path.insert(0, SimulateFirst())
