"""Copies a file's owner, mode, ACL and extended attributes to the file that replaces it."""

import errno
import os
import stat
import struct
import sys
from contextlib import suppress

_ACL = "system.posix_acl_access"
_ACL_OWNING_GROUP = 0x04
# These vouch for the old content, and the kernel drops or renews them at any write.
_BOUND_TO_CONTENT = frozenset({"security.capability", "security.ima", "security.evm"})


def copy_metadata(source: int, target: int) -> None:
    """Give one open file all that another has. Raises `OSError` about what cannot be kept."""
    status = os.fstat(source)
    _copy_owner(status, target)
    try:
        _copy_attributes(source, target)
    except OSError as error:
        reason = f"its access list or attributes cannot be kept ({error.strerror})"
        raise OSError(errno.EPERM, f"{reason}, so it was left alone") from None
    # Last, as a change of owner clears set-id bits.
    os.fchmod(target, stat.S_IMODE(status.st_mode))


def mode_without_acl(descriptor: int) -> int:
    """The mode that opens a file to nobody new. With an ACL, the group's bits are only a mask."""
    mode = stat.S_IMODE(os.fstat(descriptor).st_mode)
    if sys.platform == "linux":
        with suppress(OSError):
            for tag, rights, _ in struct.iter_unpack("<HHI", os.getxattr(descriptor, _ACL)[4:]):
                if tag == _ACL_OWNING_GROUP:
                    mode &= ~0o070 | rights << 3
    return mode


def _copy_owner(wanted: os.stat_result, target: int) -> None:
    found = os.fstat(target)
    if (found.st_uid, found.st_gid) == (wanted.st_uid, wanted.st_gid):
        return
    try:
        os.fchown(target, wanted.st_uid, wanted.st_gid)
    except OSError:
        mode = wanted.st_mode
        group_matters = (mode >> 3 ^ mode) & 0o7 or mode & stat.S_ISGID
        if found.st_uid != wanted.st_uid or group_matters:
            owner = f"{wanted.st_uid}:{wanted.st_gid}"
            reason = f"this user cannot keep its owner and group ({owner}), so it was left alone"
            raise OSError(errno.EPERM, reason) from None


if sys.platform == "linux":

    def _copy_attributes(source: int, target: int) -> None:
        wanted, found = _attributes(source), _attributes(target)
        if _ACL in found and _ACL not in wanted:  # It came from the folder's default ACL.
            os.removexattr(target, _ACL)
        # The ACL last, as it may take away the right to set the others.
        for name in sorted(wanted, key=_ACL.__eq__):
            if found.get(name) != wanted[name]:
                os.setxattr(target, name, wanted[name])

    def _attributes(descriptor: int) -> dict[str, bytes]:
        try:
            names = set(os.listxattr(descriptor)) - _BOUND_TO_CONTENT
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOSYS):
                raise
            return {}
        return {name: os.getxattr(descriptor, name) for name in names}

elif sys.platform == "darwin":
    _COPYFILE_ACL, _COPYFILE_XATTR = 1 << 0, 1 << 2

    def _copy_attributes(source: int, target: int) -> None:
        import ctypes

        libc = ctypes.CDLL(None, use_errno=True)
        failed = libc.fcopyfile(source, target, None, _COPYFILE_ACL | _COPYFILE_XATTR) < 0
        if failed and (code := ctypes.get_errno()) != errno.ENOTSUP:
            raise OSError(code, os.strerror(code))

else:

    def _copy_attributes(source: int, target: int) -> None:
        """Python offers no way to read them here."""
