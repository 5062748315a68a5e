"""The server in a thread of the test's own process, where a test can watch and hold its model."""

import threading
from contextlib import ExitStack

import openai
import uvicorn
from huggingface_hub import InferenceClient
from prometheus_client.parser import text_string_to_metric_families

from glot_jax import runtime
from glot_jax.runtime.server import app
from glot_jax.runtime.server.limits import Limits
from tests.runtime.serving import ask


class Served:
    def __init__(self, model, address):
        self.model, self.address = model, address

    def ask(self, route, body=None, **options):
        return ask(self.address, route, body, **options)

    def answer(self, route, **body):
        status, answer = self.ask(route, body or None)
        assert status == 200, answer
        return answer

    def metric(self, name, **labels):
        samples = (one for family in text_string_to_metric_families(self.answer("/metrics")) for one in family.samples)
        return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())

    def hub(self, route="", key="unused"):
        return InferenceClient(self.address + route, api_key=key)

    def openai(self, key="unused"):
        return openai.OpenAI(base_url=f"{self.address}/v1", api_key=key, max_retries=0)

    def embeddings(self, key="unused", **request):
        with self.openai(key) as client:
            return client.embeddings.create(**request)


class Servers(ExitStack):
    """All that it has started end with it."""

    def __init__(self):
        super().__init__()
        self._running = []

    def start(self, folder, *, key=None, abstain=0, wrap=lambda application: application, **settings):
        model, limits = runtime.load(folder, threads=1), Limits(**settings)
        listener = app.listen("127.0.0.1", 0, may_leave_loopback=False)
        application = app.build_app(model, "shipped", limits, key, abstain)
        server = uvicorn.Server(app.server_config(wrap(application), limits))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        self.callback(thread.join)
        self._running.append(server)
        return Served(model, f"http://127.0.0.1:{listener.getsockname()[1]}")

    def __exit__(self, *error):
        for server in self._running:
            server.should_exit = True
        return super().__exit__(*error)
