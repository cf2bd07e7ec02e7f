use sar_testkit::{Finished, World};

use crate::{COMPLETE, chain, world};

fn sard(world: &World, arguments: &[&str]) -> Finished {
    Finished::of(world.command("sard", arguments).spawn().unwrap())
}

#[test]
fn an_option_overrides_a_variable_which_overrides_the_file() {
    let mut world = world();
    world.write(
        "data/sard.toml",
        "\u{feff}# Mine.\r\nworker-slots = 3\r\nmain-slots = 4\r\nresident-for = '1m'\r\n\
         writable = ['~/cache', 'sets']\r\njob-gpus = []\r\ninspire-bin = 'inspire2'\r\n\
         otlp-header = ['x-key=hush']\r\n",
    );
    world.set_env("SAR_MAIN_SLOTS", "5");
    world.set_env("SAR_RESIDENT_FOR", "2m");
    let shown = sard(&world, &["--check-config", "--resident-for", "3m"]).exits(0).stdout;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");

    let (cache, sets) = (world.path("home/cache"), world.path("data/sets"));
    for expected in [
        "worker-slots 3 from the file",
        "main-slots 5 from SAR_MAIN_SLOTS",
        "resident-for 3m from --resident-for",
        "job-gpus from the file",
        "inspire-bin inspire2 from the file",
        "otlp-header (hidden) from the file",
        &format!("writable {}, {} from the file", cache.display(), sets.display()),
    ] {
        assert!(shown.contains(expected), "no {expected:?} in {shown}");
    }
    assert_eq!(std::fs::read_dir(world.path("data")).unwrap().count(), 1);
}

#[test]
fn a_daemon_starts_beside_its_file_and_obeys_it_and_agents_cannot_read_it() {
    let mut world = world();
    world.write("data/sard.toml", "pass-env = ['COLOUR']\njob-gpus = []\n");
    world.set_env("COLOUR", "blue");
    let script = format!(
        r#"echo $COLOUR >> lines; cat "$SAR_DATA_DIR/sard.toml" >> lines || echo hidden >> lines; {COMPLETE}"#
    );
    world.wait(&world.start_run(&chain(&[], &script)), 0);
    assert_eq!(world.lines("lines"), ["blue", "hidden"]);
}

#[test]
fn every_mistake_is_named_with_its_line_and_nothing_starts() {
    let world = world();
    let mistakes = [
        ("worker_slots = 2", "there is no setting `worker_slots`. Did you mean `worker-slots`?"),
        ("main-slots = 0", r#"`main-slots` cannot be "0""#),
        ("retry-wait = true", "`retry-wait` takes no boolean"),
        ("listen = ['a', 'b']", "`listen` takes one value here, not a list"),
        ("backends = ['slurn']", r#"`backends` cannot be "slurn": Did you mean `slurm`?"#),
        ("pass-env = 'A,B'", "`pass-env` cannot hold `,`"),
        ("ray-url = 8265", "`ray-url` takes text in quotes"),
        ("otlp-endpoint = 'localhost:4318'", "`otlp-endpoint` cannot be"),
        ("adopt-host = true", "there is no setting `adopt-host`. Pass --adopt-host"),
        ("[sard]", "there is no setting `sard`. The file has no sections"),
    ];
    world.write("data/sard.toml", mistakes.map(|(line, _)| line).join("\n"));
    for refused in [sard(&world, &[]), world.sarctl(&["daemon", "start"])] {
        let numbered = (1..).zip(mistakes).map(|(n, (_, said))| format!("line {n}: {said}"));
        numbered.fold(refused.exits(2), |refused, said| refused.says(&said));
    }
    assert_eq!(std::fs::read_dir(world.path("data")).unwrap().count(), 1);

    world.write("other.toml", "log = 'warn'\n\nlisten = \n");
    sard(&world, &["--config", "other.toml"]).exits(2).says("other.toml").says("line 3");
    sard(&world, &["--config", "absent.toml"]).exits(2).says("cannot read absent.toml");
    sard(&world, &["--help"]).exits(0).says("sard.toml");
    world.write("data/sard.toml", "");
    sard(&world, &["--worker-slot", "2"]).exits(2).says("--worker-slots");
}

#[test]
fn both_programs_have_completions_and_man_pages() {
    let world = world();
    for shell in ["zsh", "fish"] {
        world.sarctl(&["completions", shell]).exits(0).says("budget-tokens");
    }
    for (program, arguments, typed, completed) in [
        ("sarctl", &["completions", "bash"][..], "serv", "service"),
        ("sard", &["completions", "bash", "--sard"], "--check", "--check-config"),
    ] {
        world.write("script", world.json(arguments)["script"].as_str().unwrap());
        let press_tab = format!(
            ". ./script; COMP_WORDS=({program} {typed}); COMP_CWORD=1
            _{program} {program} {typed} {program}; echo ${{COMPREPLY[@]}}"
        );
        let offered =
            Finished::of(world.command("/bin/bash", &["-c", &press_tab]).spawn().unwrap());
        assert_eq!(offered.exits(0).stdout.trim(), completed);
    }

    world.json(&["man", "workspace"]);
    assert!(world.lines("sard.1").concat().contains(r"worker\-slots"));
    assert!(world.lines("sarctl-service-install.1").concat().contains("watchdog"));
}

#[test]
fn checking_shows_no_credential_and_the_doctor_reads_the_file_too() {
    let world = crate::world();
    let check = |header: &str| {
        let mut sard = world.command("sard", &["--check-config"]);
        sar_testkit::Finished::of(sard.env("SAR_OTLP_HEADER", header).spawn().unwrap())
    };
    world.write("data/sard.toml", "otlp-endpoint = 'http://me:hush@127.0.0.1:4318/?key=hush'");
    for checked in [check("a=b").exits(0), check("authorization: hush").exits(2)] {
        assert!(!format!("{checked:?}").contains("hush"), "{checked:?}");
    }

    world.write("data/sard.toml", "wroker-slots = 1");
    world.sarctl(&["doctor"]).exits(1).says("`worker-slots`");
    assert_eq!(world.sarctl(&["--json", "doctor", "--bogus"]).exits(2).json()["ok"], false);
}
