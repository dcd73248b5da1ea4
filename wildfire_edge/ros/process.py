"""Run the node as a process: logging, signals and the exit status."""

import logging
import signal
import sys

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.ros.node import WildfireNode
from wildfire_edge.runtime.pipeline import reduce_interpreter_pauses

_SPIN_TIMEOUT_S = 0.1


class _RosLogHandler(logging.Handler):
    def __init__(self, node: WildfireNode) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows only one severity per call site.
        if record.levelno >= logging.ERROR:
            self._logger.error(record.getMessage())
        elif record.levelno >= logging.WARNING:
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())


def run_node() -> int:
    """Run a WildfireNode until SIGINT, SIGTERM or a failure, and return the exit status."""
    # rclpy's own handlers would shut down the context before the last status is published.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    signal_numbers: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signal_numbers.append(received))
    try:
        node = WildfireNode()
    except WildfireError as error:
        print(f"Error: {error}", file=sys.stderr)
        rclpy.shutdown()
        return 1
    logger, handler = logging.getLogger("wildfire_edge"), _RosLogHandler(node)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        with reduce_interpreter_pauses():
            while not (signal_numbers or node.error):
                executor.spin_once(_SPIN_TIMEOUT_S)
    finally:
        node.destroy_node()
        logger.removeHandler(handler)
        rclpy.shutdown()
    return 1 if node.error else 0
