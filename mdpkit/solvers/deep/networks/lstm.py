"""The LSTM cell over runs of steps, for NumPy and torch alike."""

from mdpkit.runtime.arrays import Array, namespace_of

Affine = tuple[Array, Array]  # a matrix and its bias


def run_lstm(own: Affine, recurrence: Affine, features: Array, memory: Array, not_done: Array) -> tuple[Array, Array]:
    """The output and the cell after each step. All arrays are (members, samples, …).

    `memory` is the output and then the cell, at the start of each sequence. The samples are ordered by step, and then
    by sequence. After a step whose `not_done` is 0, a new episode starts from no memory.
    """
    xp = namespace_of(features)
    size = memory.shape[2] // 2
    sequences = [memory.shape[1]] * (features.shape[1] // memory.shape[1])
    from_inputs = xp.baddbmm(own[1], features, own[0]) + recurrence[1]
    output, cell = xp.split(memory, [size, size])
    goes_on = xp.split(not_done, sequences, 1) if sequences[1:] else ()
    outputs: list[Array] = []
    cells = []
    for step, given in enumerate(xp.split(from_inputs, sequences, 1)):
        if step:
            output = output * goes_on[step - 1]
            cell = cell * goes_on[step - 1]
        gates, candidate = xp.split(xp.baddbmm(given, output, recurrence[0]), [3 * size, size])
        forget_gate, input_gate, output_gate = xp.split(xp.sigmoid(gates), [size] * 3)
        cell = xp.addcmul(forget_gate * cell, input_gate, xp.tanh(candidate))
        output = output_gate * xp.tanh(cell)
        outputs.append(output)
        cells.append(cell)
    return (xp.concatenate(outputs, 1), xp.concatenate(cells, 1)) if sequences[1:] else (output, cell)
