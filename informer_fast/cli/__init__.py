"""The `informer-fast` command. A mistake of the user's ends with a message and exit status 2."""

import io
import os
import sys
from collections.abc import Sequence

from informer_fast.cli.parser import build_parser
from informer_fast.forecast.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a column name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return args.command(args)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        message = str(error)
    except (MemoryError, RuntimeError) as error:
        # torch's CPU allocator has no error class of its own.
        is_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
        if not is_memory and "DefaultCPUAllocator" not in str(error):
            raise
        message = "out of memory; lower --batch_size, --seq_len, --pred_len, --d_model or --d_ff"
    except KeyboardInterrupt:
        hint = "; repeat the command with --resume to go on" if "resume" in args else ""
        print(f"informer-fast: interrupted{hint}", file=sys.stderr)
        return 130
    print(f"informer-fast: error: {message}", file=sys.stderr)
    return 2
