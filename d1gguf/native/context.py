"""Sequences in llama.cpp's memory. Misuse that would abort or go unnoticed raises instead."""

import ctypes
from collections.abc import Callable

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from ..errors import EngineError, MemoryShort
from ..plan.steps import (
    MAX_OUTPUTS,
    MAX_PASS_TOKENS,
    MAX_SEQUENCES,
    Evaluate,
    SequenceSlice,
    first_free,
)
from . import library
from .graph.editor import GraphEditor
from .model import Model

Floats = NDArray[np.float32]


def context_bytes(model: Model, cells: int) -> int:
    """About what a context allocates: keys and values, states, logits and working buffers."""
    shape = model.shape
    sequences = MAX_SEQUENCES * shape.sequence_bytes + MAX_OUTPUTS * 8 * model.vocabulary_size
    masks = 5 * cells  # half floats on both host and GPU, and each sequence's list of cells
    working = MAX_PASS_TOKENS * (4 * (3 * shape.feed_forward + 8 * shape.width) + masks)
    return cells * shape.token_bytes + sequences + working


class Context:
    def __init__(self, model: Model, cells: int) -> None:
        self.cells = cells
        self.lengths: dict[int, int] = {}
        self.editor = GraphEditor(model.shape, model.substitution, model.keeps_hidden)
        self._model = model
        self._callback = llama_cpp.ggml_backend_sched_eval_callback(self.editor)
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = cells
        settings.n_batch = settings.n_ubatch = MAX_PASS_TOKENS
        settings.n_seq_max, settings.n_outputs_max = MAX_SEQUENCES, MAX_OUTPUTS
        settings.n_threads = settings.n_threads_batch = model.threads
        settings.kv_unified = True  # makes a fork free
        settings.op_offload = settings.offload_kqv = model.on_gpu
        settings.abort_callback = model.stop.callback
        settings.abort_callback_data = model.stop.address
        if model.shape.is_float32:
            settings.type_k = settings.type_v = llama_cpp.GGML_TYPE_F32
        if model.is_edited:  # a packed pass edits flash attention's mask
            settings.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
        if model.is_edited or model.keeps_hidden:
            settings.cb_eval = self._callback
        with library.LoggedErrors() as errors:
            handle = llama_cpp.llama_init_from_model(model.handle, settings)
        if not handle:
            raise MemoryShort(f"no context of {cells:,} tokens: {errors}")
        memory, batch = llama_cpp.llama_get_memory(handle), llama_cpp.llama_batch_ext_init(handle)
        assert memory and batch
        self._handle, self._memory, self._batch = handle, memory, batch

    def fork(self, source: int, target: int) -> None:
        self._claim(target, self._length(source))
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def drop(self, sequence: int) -> None:
        self._length(sequence)
        llama_cpp.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        del self.lengths[sequence]

    def rewind(self, sequence: int, length: int) -> None:
        """llama.cpp removes no tail, but a ranged copy keeps the head and the convolution state."""
        excess = self._length(sequence) - length
        spare = first_free(self.lengths)
        self._claim(spare, length)
        llama_cpp.llama_memory_seq_cp(self._memory, sequence, spare, 0, length)
        self.drop(sequence)
        # Only the convolution state is still at a later position.
        llama_cpp.llama_memory_seq_add(self._memory, spare, length, -1, -excess)
        self.fork(spare, sequence)
        self.drop(spare)

    def saved_size(self, sequence: int) -> int:
        self._length(sequence)
        return int(llama_cpp.llama_state_seq_get_size(self._handle, sequence))

    def save(self, sequence: int) -> NDArray[np.uint8]:
        state = np.empty(self.saved_size(sequence), np.uint8)
        target = state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
        with library.LoggedErrors() as errors:
            copied = llama_cpp.llama_state_seq_get_data(self._handle, target, state.size, sequence)
        if errors or not copied:
            raise EngineError(f"could not save a trunk: {errors}")
        return state

    def restore(self, sequence: int, length: int, state: NDArray[np.uint8]) -> None:
        self._claim(sequence, length)
        source = state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
        with library.LoggedErrors() as errors:
            copied = llama_cpp.llama_state_seq_set_data(self._handle, source, state.size, sequence)
        if errors or not copied:
            raise EngineError(f"could not restore a trunk: {errors}")

    def evaluate(
        self, step: Evaluate, picture_row: Callable[[int], Floats], logits: int
    ) -> list[Floats]:
        """One pass. Returns the first `logits` logits of each output, valid until the next pass."""
        llama_cpp.llama_batch_ext_clear(self._batch)
        outputs = []
        for piece in step.slices:
            if piece.start == 0:
                self._claim(piece.sequence, 0)
            if self._length(piece.sequence) != piece.start:
                raise EngineError(f"sequence {piece.sequence} does not end at {piece.start}")
            first = self._add(piece, picture_row)
            self.lengths[piece.sequence] += len(piece.tokens)
            outputs += [first + index for index in piece.outputs]
        if len(outputs) > MAX_OUTPUTS:
            raise EngineError(f"a pass has {len(outputs)} outputs")
        for index in outputs:
            llama_cpp.llama_batch_ext_set_output_logits(self._batch, index, True)
        self.editor.begin(step, logits, self._model.importance)
        decode = llama_cpp.LLAMA_PROCESS_TYPE_DECODE
        with library.LoggedErrors() as errors:
            status = llama_cpp.llama_process(self._handle, decode, self._batch)
            # Metal has returned 0 by now. It only logs a failure, and only once it is waited for.
            llama_cpp.llama_synchronize(self._handle)
        self.editor.end()
        if status or errors:
            raise EngineError(f"evaluation failed with status {status}: {errors}")
        self.editor.check()
        if self._model.keeps_hidden and len(self.editor.hidden) != len(outputs):
            raise EngineError("llama.cpp's graph did not show each output's hidden state")
        rows = (llama_cpp.llama_get_logits_ith(self._handle, index) for index in outputs)
        return [np.ctypeslib.as_array(row, (logits,)) for row in rows]

    def _add(self, piece: SequenceSlice, picture_row: Callable[[int], Floats]) -> int:
        position = llama_cpp.llama_pos()
        at = ctypes.pointer(position)
        for position.value, token in enumerate(piece.tokens, piece.start):
            if token >= 0:
                index = llama_cpp.llama_batch_ext_add_token(self._batch, piece.sequence, token)
            else:
                row = picture_row(token)
                values = row.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
                embedding = llama_cpp.llama_embd(values, 1, row.size)
                index = llama_cpp.llama_batch_ext_add_embd(self._batch, piece.sequence, embedding)
            if index < 0:
                raise EngineError(f"llama.cpp refused a token with status {index}")
            llama_cpp.llama_batch_ext_set_pos(self._batch, index, at)
        return int(index) - len(piece.tokens) + 1

    def _claim(self, sequence: int, length: int) -> None:
        if sequence in self.lengths or not 0 <= sequence < MAX_SEQUENCES:
            raise EngineError(f"sequence {sequence} is not free")
        self.lengths[sequence] = length

    def _length(self, sequence: int) -> int:
        if sequence not in self.lengths:
            raise EngineError(f"sequence {sequence} is not in use")
        return self.lengths[sequence]

    def close(self) -> None:
        llama_cpp.llama_batch_ext_free(self._batch)
        llama_cpp.llama_free(self._handle)
