//! Ruby, PHP and .NET: a fixture's chain, a web application under load, and the time taken.

use crate::real::{attached, started};
use crate::{Bench, chains, cost};

const RUBY: &str = "<main>;Object#plain;Shop::Cart.größe;Shop::Cart#total;Enumerable#each_with_object;Array#each;\
                    block in Shop::Cart#total;Shop::Counting#spin";
const DOTNET: &str = "Shop.Chain.Main;Shop.Chain.Plain;Shop.Chain.Box<T>.Größe<U>;Shop.Chain.Spin";
const OPCACHE: &str = "-d opcache.enable_cli=1 -d opcache.file_update_protection=0";
const JIT: &str = "-d opcache.jit_buffer_size=64M -d opcache.jit=tracing";
const WITHOUT_BPF: &str = "--stacks copy";

fn heading(language: &str) {
    println!(
        "\n{language}: % of a fixture's samples that have the exact chain, started and attached"
    );
}

fn whole_heading(program: &str) {
    println!("  {program}: % of all samples that are whole, and have no mark of unknown frames");
}

fn cost_heading() {
    println!("  At 1 kHz, 40 frames deep: % of the program's time that is taken");
}

pub fn ruby(bench: &Bench) {
    let of_conda = |it| (it, format!("CACHE/ruby{it}/bin/ruby"));
    let mut rubies = vec![("3.1", "/usr/bin/ruby".to_string())];
    rubies.extend(["3.2", "3.3", "3.4", "4.0"].map(of_conda));
    // conda-forge's 3.2 is built without it.
    let tiers = |version| {
        ["", "--yjit"]
            .into_iter()
            .take(if version == "3.2" { 1 } else { 2 })
    };
    heading("Ruby");
    for (version, ruby) in &rubies {
        for (flags, tier) in tiers(*version)
            .map(|it| ("", it))
            .chain([(WITHOUT_BPF, "")])
        {
            let name = format!("{version} {tier}{flags}");
            chains::row(
                bench,
                &name,
                flags,
                // With fewer turns, its callers' own work is up to 4% of the time.
                &format!("{ruby} {tier} chain.rb plain TIME 1000000"),
                RUBY,
            );
        }
    }
    whole_heading("Rails on Puma, attached under load; with YJIT; without BPF");
    let rails = |flags, tier| attached(bench, flags, &format!("ruby {tier} servers/on_rails.rb"));
    println!(
        "    {:18}{}{}{}",
        "3.1",
        rails("", ""),
        rails("", "--yjit"),
        rails(WITHOUT_BPF, "")
    );
    whole_heading(
        "Sinatra on WEBrick, attached under load, with YJIT if there is one; RDoc, started",
    );
    for (version, ruby) in &rubies {
        let tier = tiers(*version).next_back().unwrap();
        let sinatra = attached(bench, "", &format!("{ruby} {tier} servers/on_sinatra.rb"));
        let rdoc = started(
            bench,
            &format!(
                "{ruby} -rrdoc/rdoc -e 'RDoc::RDoc.new.document(%w[-q -O /usr/lib/ruby/3.1.0/net])'"
            ),
        );
        println!("    {version:18}{sinatra}{rdoc}");
    }
    cost_heading();
    for (version, ruby) in [&rubies[0], &rubies[3]] {
        let program = format!("{ruby} gaps/gaps.rb");
        let spy = |flags| {
            format!(
                "CACHE/rbspy/bin/rbspy record -s -r 1000 {flags} --format summary -f peer --raw-file raw -- {program}"
            )
        };
        let peers = [
            (
                "without BPF",
                format!("RECORD {WITHOUT_BPF} -F 1000 -- {program}"),
            ),
            ("rbspy", spy("")),
            ("rbspy --nonblocking", spy("--nonblocking")),
        ];
        cost::rows(bench, version, &program, &peers);
    }
}

pub fn php(bench: &Bench) {
    let debians = |program| {
        let [own, xml] = ["php8.2", "web"].map(|it| format!("CACHE/{it}/usr/lib/php/20220829"));
        format!(
            "CACHE/php8.2/usr/{program}8.2 -n -d zend_extension={own}/opcache.so -d extension={own}/ctype.so -d extension={xml}/xml.so"
        )
    };
    let of_13 = "CACHE/debian13/usr/lib/x86_64-linux-gnu";
    let phps = [
        (
            "8.1",
            "CACHE/php8.1/bin/php -n -d zend_extension=opcache".into(),
        ),
        ("8.2", debians("bin/php")),
        (
            "8.4",
            format!(
                "{of_13}/ld-linux-x86-64.so.2 --library-path {of_13}:CACHE/debian13/opt/php/usr/lib/x86_64-linux-gnu \
                 CACHE/debian13/opt/php/usr/bin/php8.4 -n -d zend_extension=CACHE/debian13/opt/php/usr/lib/php/20240924/opcache.so"
            ),
        ),
        ("8.5", "CACHE/php8.5/bin/php -n".into()),
    ];
    let jit = format!("{OPCACHE} {JIT}");
    let tiers = [("", ""), ("opcache", OPCACHE), ("JIT", &jit)];
    heading("PHP");
    for (version, php) in &phps {
        let chain = bench.run(&format!("{php} chain.php plain truth"));
        for (flags, (name, tier)) in tiers
            .map(|it| ("", it))
            .into_iter()
            .chain([(WITHOUT_BPF, tiers[0])])
        {
            let name = format!("{version} {name}{flags}");
            chains::row(
                bench,
                &name,
                flags,
                &format!("{php} {tier} chain.php plain TIME"),
                &chain,
            );
        }
    }
    whole_heading("DokuWiki, attached under load; with opcache; with its JIT; without BPF");
    let fpm = ("8.2 FPM", debians("sbin/php-fpm"));
    for (how, (version, php)) in [("fpm", &fpm), ("cli", &phps[0]), ("cli", &phps[3])] {
        let wiki = |flags, tier| {
            attached(
                bench,
                flags,
                &format!("unshare -mpf --kill-child servers/dokuwiki {how} {php} {tier}"),
            )
        };
        // The tracing JIT of the older ones hangs on this program, also when it is alone.
        let jit = if *version == "8.5" {
            jit.clone()
        } else {
            jit.replace("tracing", "function")
        };
        let all = [
            ("", "-d opcache.enable=0"),
            ("", OPCACHE),
            ("", &jit),
            (WITHOUT_BPF, OPCACHE),
        ];
        println!(
            "    {version:18}{}",
            all.map(|it| wiki(it.0, it.1)).concat()
        );
    }
    cost_heading();
    for (version, php) in [&phps[1], &phps[3]] {
        let program = format!("{php} gaps/gaps.php");
        cost::rows(
            bench,
            version,
            &program,
            &[(
                "without BPF",
                format!("RECORD {WITHOUT_BPF} -F 1000 -- {program}"),
            )],
        );
    }
}

pub fn dotnet(bench: &Bench) {
    let dotnets = ["8", "9", "10"].map(|it| (it, format!("CACHE/dotnet{it}/lib/dotnet/dotnet")));
    for source in ["Chain.cs", "gaps/Gaps.cs", "servers/Web.cs"] {
        bench.run(&format!("./csc CACHE/dotnet8/lib/dotnet {source}"));
    }
    heading(".NET");
    for (version, dotnet) in &dotnets {
        for flags in ["", WITHOUT_BPF] {
            chains::row(
                bench,
                &format!("{version} {flags}"),
                flags,
                &format!("{dotnet} Chain.dll plain TIME"),
                DOTNET,
            );
        }
    }
    whole_heading("ASP.NET Core, attached under load; without BPF; the C# compiler, started");
    let csc = "CACHE/dotnet8/lib/dotnet/sdk/*/Roslyn/bincore/csc.dll -out:out.dll Chain.cs \
               $(printf -- '-r:%s ' CACHE/dotnet8/lib/dotnet/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll)";
    for (version, dotnet) in &dotnets {
        let [with, without] =
            ["", WITHOUT_BPF].map(|it| attached(bench, it, &format!("{dotnet} Web.dll")));
        let compiler = started(
            bench,
            &format!(
                "env DOTNET_ROLL_FORWARD=Major DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 {dotnet} {csc}"
            ),
        );
        println!("    {version:18}{with}{without}{compiler}");
    }
    cost_heading();
    for (version, dotnet) in [&dotnets[0], &dotnets[2]] {
        let program = format!("{dotnet} Gaps.dll");
        let perf = format!(
            "env DOTNET_PerfMapEnabled=3 DOTNET_PerfMapJitDumpPath=. perf record -q -g -F 1000 -o peer -- {program}"
        );
        cost::rows(
            bench,
            version,
            &program,
            &[("perf -g with its perf map", perf)],
        );
    }
}
