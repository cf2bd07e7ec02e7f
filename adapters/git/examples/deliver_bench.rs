//! Times the delivery of a one-file change, through SAR and through the `git` program.
//!
//!     cargo run --release -p sar-git --example deliver_bench [FILES]

use std::{
    error::Error,
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use sar_actors::repository::git::{Authorship, Git, Merge, Rescue, Seed};
use sar_git::Gitoxide;
use sar_protocols::Timestamp;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const REPEATS: usize = 11;
const MAIN: &str = "refs/heads/main";

fn main() -> Result {
    let files = std::env::args().nth(1).map_or(Ok(50_000), |count| count.parse())?;
    let scratch = tempfile::tempdir()?;
    let [source, bare, ours, clone, integration] =
        ["source", "bare", "checkout", "clone", "integration"].map(|it| scratch.path().join(it));
    for number in 0..files {
        write(&source, number, "first")?;
    }

    let by = Authorship { author: "Ann".into(), message: "Work".into(), at: Timestamp::now() };
    let rescue = Rescue { name: "refs/rescue/ann".into(), by: by.clone() };
    let seed =
        Seed { source: Some(source), selection: vec![], overlay: None, authorship: by.clone() };
    let ((mut main, _), create) = timed(|| Ok(Gitoxide.create(&bare, &seed)?))?;
    let repository = Gitoxide.open(&bare)?;
    let checkout = repository.checkout(&ours);
    let (_, first_begin) = timed(|| Ok(checkout.begin("work", &main, &rescue)?))?;

    git(scratch.path(), "clone bare clone")?;
    git(&clone, "switch -c work")?;
    git(&clone, "worktree add ../integration main")?;
    // Neither side should pay for writing back the set-up, or for files as new as their index.
    Command::new("sync").status()?;
    std::thread::sleep(Duration::from_secs(2));
    for dir in [&clone, &integration] {
        git(dir, "status")?;
    }

    let [mut sar, mut plain, mut status, mut begin] = [const { Vec::new() }; 4];
    for round in 0..REPEATS {
        let (number, content) = (round * 4001 % files, format!("round {round}"));
        write(&ours, number, &content)?;
        status.push(timed(|| Ok(checkout.status()?))?.1);
        let (merged, time) = timed(|| {
            checkout.commit(true, &by)?;
            let work = checkout.publish()?;
            repository.move_ref(&format!("refs/heads/work-{round}"), None, &work)?;
            let Merge::Clean(merged) = repository.merge(&main, &work, &by)? else {
                return Err("the merge has conflicts".into());
            };
            repository.move_ref(MAIN, Some(&main), &merged)?;
            Ok(merged)
        })?;
        sar.push(time);
        main = merged;
        begin.push(timed(|| Ok(checkout.begin("work", &main, &rescue)?))?.1);

        write(&clone, number, &content)?;
        let ((), time) = timed(|| {
            git(&clone, "add -A")?;
            git(&clone, "commit -q -m Work")?;
            git(&integration, "merge -q --no-ff -m Merge work")
        })?;
        plain.push(time);
    }

    let [sar, plain, status, begin] = [sar, plain, status, begin].map(median);
    println!("{files} files; medians of {REPEATS}");
    println!("deliver, SAR   {sar:.0?}\ndeliver, git   {plain:.0?}");
    println!("ratio          {:.2}", sar.div_duration_f64(plain));
    println!("status         {status:.0?}\nlater begin    {begin:.0?}");
    println!("create (once)  {create:.1?}\nbegin (first)  {first_begin:.1?}");
    Ok(())
}

/// Twenty files to a folder, of about a kilobyte each.
fn write(root: &Path, number: usize, content: &str) -> Result {
    let dir = root.join(format!("package{}/module{}", number / 1000, number / 20 % 50));
    fs::create_dir_all(&dir)?;
    let content = format!("line of file {number}: {content}\n").repeat(40);
    Ok(fs::write(dir.join(format!("file{number}.txt")), content)?)
}

fn git(dir: &Path, arguments: &str) -> Result {
    let output = Command::new("git")
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .args(["-c", "user.name=Ann", "-c", "user.email=ann@example.org", "-c", "gc.auto=0"])
        .args(arguments.split(' '))
        .current_dir(dir)
        .output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(format!("git {arguments}: {output:?}").into())
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed()))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
