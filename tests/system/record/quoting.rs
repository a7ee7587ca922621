//! What a page takes of the source, and who can then read it.

use super::*;

const C: &str = "const char *above = \"secret-1\";
volatile long sink;
void spin(void) {
    for (long i = 0; i < 60000000; i++) sink = i; /* quoted */
}
const char *between = \"secret-2\";
int main(void) { spin(); return 0; }
const char *below = \"secret-3\";
";
const PYTHON: &str = "ABOVE = 'secret-1'
def spin():
    for _ in range(3_000_000): pass  # quoted
BETWEEN = 'secret-2'
spin()
def unsampled(): return 'secret-3'
sum(range(3_000_000))
";
/// The compiler puts the code that initializes `total` on the file's last line.
const CPP: &str = "volatile long sink;
long spin() {
    for (long i = 0; i < 60000000; i++) sink = i; /* quoted */
    return 0;
}
long total = spin();
int main() {}
const char *last = \"secret-1\";
";
const JAVASCRIPT: &str = "const first = 'secret-1';
function spin() {
    let sum = 0; for (let i = 0; i < 1e8; i++) sum += i; return sum; // quoted
}
spin();
const last = 'secret-2';
";
const TEXT: &str = "grep -oE 'H4sI[A-Za-z0-9+/=]+' x.html | base64 -d | gunzip | tr -cd ' -~'";

/// A script that records a command into `x.html`.
fn page_of(flags: &str, command: &str) -> String {
    match is_full_run() {
        true => format!("unspool record {flags} -o x.html {command}"),
        false => format!("$RECORD {command}; unspool export {flags} -o x.html"),
    }
}

#[test]
fn a_page_has_only_the_sampled_functions_and_says_so() {
    isolated_in_full_run(|| {
        let place = Place::new();
        place.scratch.write("app.c", C);
        place.scratch.write("app.py", PYTHON);
        place.scratch.write("global.cc", CPP);
        place.scratch.write("app.js", JAVASCRIPT);
        place.script("gcc -O1 -g app.c -o app; g++ -g global.cc -o global");
        let native = [("./app", "/app.c"), ("./global", "/global.cc")];
        let of_runtimes = [
            ("python3 -S app.py", "/app.py"),
            ("/var/cache/unspool-tests/node20/bin/node app.js", "/app.js"),
        ];
        for (command, file) in cases(native, of_runtimes) {
            let said = place.script(&page_of("", command));
            let line = said.lines().find(|it| it.contains("The page holds"));
            assert!(line.is_some_and(|it| it.contains(file)), "{said}");
            let text = place.script(TEXT);
            assert!(
                text.contains("quoted") && !text.contains("secret-"),
                "{text}"
            );
        }
        // The lines have moved since the program was built.
        place.script("$RECORD ./app; { seq -f '// secret-%g' 20; cat app.c; } >new; touch -d '+1 min' new; mv new app.c");
        place.script("unspool export -o x.html");
        assert!(!place.script(TEXT).contains("secret-"));
        let said = place.script(&page_of("--no-source", "./app"));
        assert!(!said.contains("The page holds") && !place.script(TEXT).contains("quoted"));
    });
}

#[test]
fn a_page_is_no_more_readable_than_its_source() {
    isolated_in_full_run(|| {
        let place = Place::new();
        place.scratch.write("app.c", C);
        place.script("mkdir src; mv app.c src; gcc -O1 -g src/app.c -o app; $RECORD -- ./app");
        let user = User::Denied.uid();
        let by_sudo = format!("SUDO_UID={user} unspool export -o x.html");
        let theirs = format!("chown -R {user} src; chmod 700 src");
        let [open, private] = [644, 600].map(|it| format!("{it} {}", nix::unistd::geteuid()));
        let of_anyone = [
            ("", "unspool export -o x.html", open.clone()),
            (
                "chmod 600 src/app.c",
                "unspool export -o x.html",
                private.clone(),
            ),
            (
                "chmod 640 src/app.c",
                "unspool export -o x.html",
                private.clone(),
            ),
            ("chmod 700 src", "unspool export -o x.html", private.clone()),
            (
                "chmod 600 src/app.c",
                "unspool export -o x.html --no-source",
                open.clone(),
            ),
            (
                "chmod 600 src/app.c",
                "unspool export -f html >x.html",
                private.clone(),
            ),
            (
                "chmod 600 src/app.c; touch x.html",
                "unspool export -o x.html",
                private.clone(),
            ),
            (
                "unspool export -o x.html; chmod 600 src/app.c",
                &page_of("", "./app"),
                private.clone(),
            ),
        ];
        let of_root = [
            ("chmod 600 src/app.c", &by_sudo[..], private.clone()),
            (&theirs, &by_sudo, format!("600 {user}")),
        ];
        for (preparation, export, rights) in cases(of_anyone, of_root) {
            let script = format!(
                "umask 022; rm -f x.html; chmod 755 src; chmod 644 src/app.c
                {{ {preparation}
                {export}; }} 2>/dev/null; stat -c '%a %u' x.html"
            );
            assert_eq!(
                place.script(&script).trim(),
                rights,
                "{preparation}: {export}"
            );
        }
    });
}
