"""NVIDIA GPUs, through NVIDIA's management library."""

import re
from typing import Any, NamedTuple

import pynvml
from loguru import logger

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


class _Gpu(NamedTuple):
    handle: Any
    model: str
    uuid: str


class Gpus:
    """Numbered as by nvidia-smi. One that has failed keeps its number, and stays failed until the agent restarts."""

    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            count = 0
            if error.value not in _NO_DRIVER:
                logger.warning(f"no GPUs are detected, since NVIDIA's library fails: {error}")
        self._gpus = [_describe(number) for number in range(count)]
        self.failed = frozenset(number for number, gpu in enumerate(self._gpus) if gpu is None)

    @property
    def count(self) -> int:
        return len(self._gpus)

    @property
    def model(self) -> str | None:
        """Such as A100-SXM4-80GB, fit for a selector. A node with several models has them joined by "_"."""
        return "_".join(sorted({gpu.model for gpu in self._gpus if gpu})) or None

    @property
    def names_for_cuda(self) -> list[str]:
        """CUDA does not count a lost GPU, which shifts the numbers after it. So then GPUs go by UUID."""
        return [gpu.uuid if gpu else "" for gpu in self._gpus] if self.failed else []

    def check(self) -> None:
        """It can block for long on a broken GPU."""
        for number, gpu in enumerate(self._gpus):
            if gpu and number not in self.failed:
                try:
                    pynvml.nvmlDeviceGetMemoryInfo(gpu.handle)
                except pynvml.NVMLError as error:
                    if error.value in (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED):
                        logger.error(f"GPU {number} has failed: {error}")
                        self.failed |= {number}


def _describe(number: int) -> _Gpu | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(number)
        name, uuid = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
    except pynvml.NVMLError as error:
        logger.error(f"GPU {number} cannot be used: {error}")
        return None
    return _Gpu(handle, "-".join(re.findall(r"[\w.]+", re.sub("^(NVIDIA|Tesla) ", "", name))), uuid)
