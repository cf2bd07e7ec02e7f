use fastrand::Rng;

use crate::world::*;

/// They sort differently as files and as folders.
const NAMES: [&str; 5] = ["a", "a.b", "a0", "b", "x.log"];

fn edit(dir: &Dir, rng: &mut Rng) {
    let mut path = String::new();
    for _ in 0..rng.usize(0..3) {
        path += rng.choice(NAMES).unwrap();
        if !dir.at(&path).symlink_metadata().is_ok_and(|it| it.is_dir()) {
            std::fs::create_dir(dir.delete(&path).at(&path)).unwrap();
        }
        path.push('/');
    }
    let file = format!("{path}{}", rng.choice(NAMES).unwrap());
    let content = rng.choice(["", "1\n", "2\n", "1\r\n", "\0"]).unwrap();
    let is_file = dir.at(&file).symlink_metadata().is_ok_and(|it| it.is_file());
    match rng.u8(0..9) {
        0 => dir.delete(&file),
        // Never in a circle: `git add` gives up on what was tracked behind such a link.
        1 => dir.link(&file, rng.choice([".", "..", "nowhere"]).unwrap()),
        2 => dir.delete(&file).write(&file, content).chmod(&file, 0o755),
        3 => dir
            .write(path + ".gitignore", rng.choice(["*.log", "!x.log", "b/", "/a0", ""]).unwrap()),
        _ if is_file => dir.write(&file, content),
        _ => dir.delete(&file).write(&file, content),
    };
}

#[test]
fn commits_match_plain_git_and_any_beginning_is_clean() {
    for seed in 0..3 {
        let (mut rng, world) = (Rng::with_seed(seed), World::with(&[("a", "")]));
        let ((checkout, dir), mut commits) = (world.checkout("ann"), vec![world.first.clone()]);
        for round in 0..20 {
            let context = format!("seed {seed}, round {round}");
            (0..rng.u8(1..10)).for_each(|_| edit(&dir, &mut rng));
            let index = std::fs::read(dir.at(".git/index")).unwrap();
            let written = dir.at(".git/index").metadata().unwrap().modified().unwrap();
            dir.git("add -A");
            let expected = dir.git("write-tree");
            let restored = std::fs::File::open(dir.write(".git/index", index).at(".git/index"));
            restored.unwrap().set_modified(written).unwrap();

            checkout.commit(true, &by("Edit")).unwrap();
            assert_eq!(dir.git("rev-parse HEAD^{tree}"), expected, "{context}");
            assert_eq!(dir.git("status --porcelain"), "", "{context}");
            commits.push(checkout.publish().unwrap());
            if rng.bool() {
                (0..rng.u8(0..4)).for_each(|_| edit(&dir, &mut rng));
                let commit = rng.choice(&commits).unwrap();
                checkout.begin("ann", commit, &rescue()).unwrap();
                assert_eq!(&dir.git("rev-parse HEAD"), commit, "{context}");
                assert_eq!(dir.git("status --porcelain"), "", "{context}");
                assert!(checkout.status().unwrap().is_clean(), "{context}");
            }
        }
        world.bare.fsck();
    }
}
