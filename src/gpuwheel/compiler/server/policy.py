"""Changes a compiler's arguments to match the cell, whichever compiler it is."""

import re

from gpuwheel.compiler.server.call import Argument, inputs_of, option, words_of
from gpuwheel.compiler.server.session import Session

_ABI_MACRO = "_GLIBCXX_USE_CXX11_ABI"


def apply_policy(arguments: list[Argument], session: Session) -> list[Argument]:
    """Return `arguments` with the cell's CUDA toolkit and C++ ABI. Warn of -march=native."""
    compilers = session.compilers
    if compilers.foreign_cuda:
        arguments = [_redirect_cuda(each, compilers.foreign_cuda, session) for each in arguments]
    if compilers.cxx11_abi is not None and inputs_of(arguments):
        arguments = [argument for argument in arguments if not _defines_the_abi(argument)]
        arguments.append(option("-D", f"{_ABI_MACRO}={int(compilers.cxx11_abi)}"))
    if any(word.endswith("-march=native") for word in words_of(arguments)):
        text = "the project compiles with -march=native, so the wheel may crash on other processors"
        session.notify_once(text, warning=True)
    return arguments


def _defines_the_abi(argument: Argument) -> bool:
    return argument.flag == "-D" and argument.value.startswith(_ABI_MACRO)


def _redirect_cuda(argument: Argument, foreign_cuda: re.Pattern[str], session: Session) -> Argument:
    """Replace any path of the machine's own CUDA in `argument` with the cell's toolkit."""
    if argument.flag == "-D":
        return argument
    match = foreign_cuda.search(" ".join(argument.words))
    if not match:
        return argument
    session.notify_once(f"the project names {match[0]}; the cell's own toolkit takes its place")
    cuda_home = str(session.compilers.cuda_home)

    def redirect(word: str) -> str:
        return foreign_cuda.sub(lambda _: cuda_home, word)

    return Argument(argument.flag, redirect(argument.value), tuple(map(redirect, argument.words)))
