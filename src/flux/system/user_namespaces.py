"""The seccomp program that keeps a confined command from making a user namespace.

In one, it could drop the sandbox's mounts, and then rename or remove what they protect through a
folder that it had opened before.
"""

import errno
import os
import struct

# For each processor and its 32-bit form: how seccomp names it, and the numbers of `clone` and
# `unshare`.
_SYSTEM_CALLS = {
    "x86_64": ((0xC000003E, 56, 272), (0x40000003, 120, 310)),
    "aarch64": ((0xC00000B7, 220, 97), (0x40000028, 120, 337)),
}
_CLONE3, _NEW_USER, _X32_CALLS = 435, 0x10000000, 0x40000000
_LOAD, _MASK, _EQUALS, _HAS_BIT, _ANSWER = 0x20, 0x54, 0x15, 0x45, 0x06
_CALL_AT, _PROCESSOR_AT, _FLAGS_AT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def no_user_namespaces() -> bytes | None:
    """The program, or None on a processor whose system calls are not listed."""
    if not (processors := _SYSTEM_CALLS.get(os.uname().machine)):
        return None
    # An instruction, how many to skip if it holds and if not, and its operand.
    program = [(_LOAD, 0, 0, _PROCESSOR_AT)]
    for processor, clone, unshare in processors:
        checks = [
            (_LOAD, 0, 0, _CALL_AT),
            (_MASK, 0, 0, _X32_CALLS - 1),
            (_EQUALS, 0, 1, _CLONE3),
            # Its flags are out of seccomp's sight. At this error, libc falls back on `clone`.
            (_ANSWER, 0, 0, _FAIL | errno.ENOSYS),
            (_EQUALS, 1, 0, clone),
            (_EQUALS, 0, 3, unshare),
            (_LOAD, 0, 0, _FLAGS_AT),
            (_HAS_BIT, 0, 1, _NEW_USER),
            (_ANSWER, 0, 0, _FAIL | errno.EPERM),
            (_ANSWER, 0, 0, _ALLOW),
        ]
        program += [(_EQUALS, 0, len(checks), processor), *checks]
    program.append((_ANSWER, 0, 0, _FAIL | errno.EPERM))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
