"""Refuse stores of values that come from registers which were never written.

Following every register would double the run time. So a liveness analysis finds those that might be read
before they are written, and only instructions that touch them, or values made from them, are followed.
"""

import numpy as np

from .errors import PtxError


def find_live_registers(steps, entry):
    """The registers that some path from `entry` reads before it writes them."""
    bits = {}

    def as_bits(registers):
        return sum(bits.setdefault(register, 1 << len(bits)) for register in set(registers))

    effects = [(as_bits(step.reads), 0 if step.guard else as_bits(step.writes)) for step in steps]
    loops = any(step.target is not None and step.target <= pc for pc, step in enumerate(steps))
    live, before = [0] * (len(steps) + 1), None
    while before is None or (loops and live != before):
        before = live.copy()
        for pc in reversed(range(len(steps))):
            step, (reads, writes) = steps[pc], effects[pc]
            stops = not step.guard and (step.ends or step.name == "bra")
            after = (0 if stops else live[pc + 1]) | (0 if step.target is None else live[step.target])
            live[pc] = reads | after & ~writes
    return {register for register, bit in bits.items() if live[entry] & bit}


def track_undefined(step, suspects):
    """Make `step` keep `machine.undefined` up to date."""
    plain = step.run
    reads, writes = ([r for r in registers if r in suspects] for registers in (step.reads, step.writes))

    def run(m, at):
        undefined = False
        if step.chooser:
            condition, *arms = step.chooser
            undefined = np.where(condition(m, at), *[r in suspects and m.undefined[r][at] for r in arms])
        elif not step.launders:
            for register in reads:
                undefined = undefined | m.undefined[register][at]
        if step.stores and np.any(undefined):
            raise PtxError("a value from a register that was never written reaches memory")
        for register in writes:
            m.undefined[register][at] = undefined
        return plain(m, at)

    if reads or writes:
        step.run = run


def instrument_steps(steps, entry):
    """Instrument the steps that need it, and return the registers to follow."""
    suspects, count = find_live_registers(steps, entry), 0
    while len(suspects) > count:
        count = len(suspects)
        for step in steps:
            if not step.launders and not suspects.isdisjoint(step.reads):
                suspects.update(step.writes)
    if suspects:
        for step in steps:
            track_undefined(step, suspects)
    return suspects
