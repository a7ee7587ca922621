//! What makes each runtime name its code.

/// The start of the name of a runtime's program or library, and what to do.
const ADVICE: &[(&[&str], &str)] = &[
    (
        &["node", "libnode"],
        "start node with --perf-prof --perf-basic-prof --interpreted-frames-native-stack",
    ),
    (
        &["libjvm"],
        "start the JVM with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap` before the recording ends",
    ),
    (
        &["deno"],
        "start it with --v8-flags=--perf-basic-prof,--interpreted-frames-native-stack",
    ),
    (
        &["chrom", "electron"],
        "start it with --no-sandbox --js-flags='--perf-basic-prof --interpreted-frames-native-stack'",
    ),
    (&["libxul", "libmozjs"], "start it with IONPERF=func"),
    (
        &["bun", "libjavascriptcore"],
        "start it with JSC_useJITDump=1, or for Bun BUN_JSC_useJITDump=1",
    ),
    (
        &["libcoreclr", "libclrjit"],
        "start it with DOTNET_PerfMapEnabled=1",
    ),
    (&["mono", "libmono"], "start it with --jitmap"),
    (&["beam."], "start it with +JPperf true"),
    (&["ruby", "libruby"], "start it with --yjit-perf"),
    (&["php", "libphp"], "start it with -d opcache.jit_debug=16"),
    (
        &["julia", "libjulia"],
        "start it with ENABLE_JITPROFILING=1",
    ),
    (
        &["luajit", "libluajit"],
        "build LuaJIT with -DLUAJIT_USE_PERFTOOLS",
    ),
    (&["wasmtime"], "start it with --profile=jitdump"),
    (&["postgres"], "set jit_profiling_support=on"),
    (&["qemu-"], "start it with -jitdump"),
];

/// What would name the generated code of a process, which has mapped files of these names.
pub fn advice_for_unnamed<'a>(mut file_names: impl Iterator<Item = &'a [u8]>) -> &'static str {
    let advice = file_names.find_map(|name| {
        let is_its = |starts: &[&str]| starts.iter().any(|it| name.starts_with(it.as_bytes()));
        ADVICE.iter().find(|it| is_its(it.0))
    });
    let usual = "have its JIT write a jitdump, or /tmp/perf-PID.map";
    advice.map_or(usual, |it| it.1)
}

/// How a runtime of this name keeps objects from the sight of `malloc`, and what shows them.
pub fn own_heap(runtime: &str) -> Option<(&'static str, &'static str)> {
    const WHOLE: &str = "its objects show only as the memory that its heap maps";
    Some(match runtime {
        _ if runtime.contains("Python") => (
            "its objects of up to 512 bytes show as whole pools, each at the line that needed a new one",
            "PYTHONMALLOC=malloc shows each object, and so does Python's tracemalloc",
        ),
        _ if runtime.starts_with("Ruby") => (
            "its small objects show as whole pages, each at the line that needed a new one",
            "for each object, use Ruby's objspace",
        ),
        _ if runtime.starts_with("PHP") => (
            "its values show as whole chunks of 2 MiB, each at the line that needed a new one",
            "USE_ZEND_ALLOC=0 shows each value",
        ),
        ".NET" => (
            "its objects lie in a heap that is not seen",
            "for those, use dotnet-gcdump",
        ),
        "Go" => (WHOLE, "for those, use `go tool pprof` on its heap profile"),
        "Java" => (
            WHOLE,
            "for those, use `jcmd PID GC.class_histogram` or Java Flight Recorder",
        ),
        "JavaScript" => (
            "its objects lie in a heap that is not seen",
            "for those, use `node --heap-prof` or a heap snapshot",
        ),
        _ => return None,
    })
}
