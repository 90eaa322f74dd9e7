# shellcheck shell=bash disable=SC2154
# Sourced by tools/setup: builds xgrammar once, as an archive that every Bazel configuration links.

# xgrammar.bzl names the same folder. Another version or recipe needs a new one.
XGRAMMAR_VERSION=0.2.9
XGRAMMAR_FOLDER=$cache/xgrammar-$XGRAMMAR_VERSION
XGRAMMAR_SHA256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90

# What reading EBNF and matching it take, the slowest to compile first.
XGRAMMAR_SOURCES=(
  grammar_functor grammar_matcher grammar_compiler compiled_grammar fsm fsm_builder grammar
  grammar_parser tokenizer_info earley_parser grammar_printer grammar_builder regex_converter
  suffix_automata support/recursion_guard support/logging
)
XGRAMMAR_FLAGS=(
  -std=c++17 -O1 -DNDEBUG -w -fPIE -ffunction-sections -fdata-sections
  -DXGRAMMAR_ENABLE_CPPTRACE=0 -DXGRAMMAR_ENABLE_INTERNAL_CHECK=0
  -Iinclude -I3rdparty/picojson -I3rdparty/dlpack/include
)

# Its makers publish the source as a Python package, so pip finds it, and checks it.
fetch_xgrammar() {
  local python=/usr/bin/python3
  [[ -x $python ]] || python=python3
  "$python" -m venv pip
  echo "xgrammar==$XGRAMMAR_VERSION --hash=sha256:$XGRAMMAR_SHA256" >requirement.txt
  pip/bin/pip download --quiet --disable-pip-version-check --no-deps --no-binary xgrammar \
    --requirement requirement.txt
  tar --extract --file "xgrammar-$XGRAMMAR_VERSION.tar.gz" --strip-components 1
}

compile_xgrammar() {
  printf 'cpp/%s.cc\n' "${XGRAMMAR_SOURCES[@]}" | xargs -n 1 -P "$(nproc)" g++ "${XGRAMMAR_FLAGS[@]}" -c
  ld --relocatable ./*.o --output xgrammar.obj
  # The front ends that were left out, such as its own reader of schemas, are named but never called.
  nm --undefined-only xgrammar.obj | grep -o '_Z.*xgrammar.*' >absent.txt
  objcopy --weaken-symbols absent.txt xgrammar.obj
  ar rcs libxgrammar.a xgrammar.obj
}

gather_xgrammar() {
  mkdir -p built/{include,licences}
  cp libxgrammar.a built
  cp -r include/xgrammar 3rdparty/dlpack/include/dlpack built/include
  cat NOTICE LICENSE >built/licences/xgrammar
  cp 3rdparty/dlpack/LICENSE built/licences/dlpack
  sed '/\*\//q' 3rdparty/picojson/picojson.h >built/licences/picojson
}

install_xgrammar() (
  [[ -d $XGRAMMAR_FOLDER ]] && return
  say "building xgrammar $XGRAMMAR_VERSION into $XGRAMMAR_FOLDER"
  rm -rf "$XGRAMMAR_FOLDER.part" && mkdir "$XGRAMMAR_FOLDER.part"
  cd "$XGRAMMAR_FOLDER.part" || exit
  fetch_xgrammar
  compile_xgrammar
  gather_xgrammar
  mv built "$XGRAMMAR_FOLDER"
  rm -rf "$XGRAMMAR_FOLDER.part"
)
