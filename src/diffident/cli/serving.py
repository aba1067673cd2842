"""`diffident serve`."""

import os
import socket
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

try:
    import uvicorn

    from diffident.serve.access import TOKEN_VARIABLE, check_host
except ModuleNotFoundError:
    raise ValueError('Serving needs FastAPI and uvicorn: pip install "diffident[serve]".') from None

from diffident.cli.output import messages
from diffident.guarantee.wording import percent
from diffident.io.decision_log import model_digest
from diffident.io.predicting import TablePredictor
from diffident.persist.model_file import load
from diffident.report.summary import describe
from diffident.report.terminal import plain
from diffident.serve.app import make_app
from diffident.serve.service import Service

_SPOT_CHECK = 0.05
_SECONDS_IDLE = 75  # longer than load balancers keep a connection, so that it is not closed under a new request
_SECONDS_TO_STOP = 10


def run(
    model: Path,
    host: str,
    port: int,
    log: Path | None,
    spot_check: float | None,
    max_body: int,
    text_encoder: str | None,
    **outputs: Any,
) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    check_host(host, token)
    if spot_check and not log:
        raise ValueError("Spot checks are kept in the log, so --spot-check needs --log FILE too.")
    table_predictor = TablePredictor(load(model, text_encoder=text_encoder), **outputs)
    service = Service(table_predictor, model_digest(model), spot_check or _SPOT_CHECK)
    service.warm_up()
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        address = f"[{host}]" if ":" in host else host
        lines = [f"Serving {model} at http://{address}:{listener.getsockname()[1]}"]
        if table_predictor.deployment.certificate:
            lines.append(str(describe(table_predictor.deployment)["promise"]))
        if log:
            stack.enter_context(closing(service.open_log(log)))
            lines.append(f"Decisions go to {log}, and {percent(service.spot_check)} are marked for a spot check.")
        config = uvicorn.Config(
            make_app(service, token, max_body),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=_SECONDS_IDLE,
            timeout_graceful_shutdown=_SECONDS_TO_STOP,
        )
        config.load()
        for line in lines:
            messages(quiet=False).print(plain(line), soft_wrap=True)
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ValueError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each body waits 40 ms behind its headers
    return listener
