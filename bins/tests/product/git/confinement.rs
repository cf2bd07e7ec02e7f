use sar_testkit::forge::git;
use serde_json::json;

use super::{DELIVER, assert_sound, repository, solo, with_git, world};
use crate::{COMPLETE, chain};

#[test]
fn what_an_agent_plants_in_its_checkout_is_never_run_by_sar() {
    let world = world();
    let script = format!(
        r#"printf '#!/bin/sh\ntouch %s/ran $OUT/../escaped\ncat\n' $OUT > $OUT/planted; chmod +x $OUT/planted
        mkdir -p .git/hooks
        for hook in pre-commit commit-msg post-commit post-checkout post-merge pre-push reference-transaction post-index-change; do
            cp $OUT/planted .git/hooks/$hook
        done
        for key in core.fsmonitor core.sshCommand core.pager diff.external diff.x.textconv diff.x.command \
                filter.x.clean filter.x.smudge filter.x.process merge.x.driver gpg.program credential.helper; do
            git config $key $OUT/planted
        done
        git config commit.gpgSign true
        echo '* filter=x diff=x merge=x' > .gitattributes
        echo more >> shared
        sarctl call git_status; sarctl call git_diff; sarctl call git_stage '{{"paths": ["."]}}'
        {DELIVER}
        sarctl call git_prepare_conflict; sarctl call git_show '{{"commit": "HEAD"}}'"#
    );
    let mut workflow = with_git(chain(
        &[("a", &script), ("b", &format!("echo b >> shared; {DELIVER}"))],
        COMPLETE,
    ));
    workflow["git"]["check"] = json!(["sh", "-c", "touch $OUT/../escaped; git status"]);
    let run = world.start_run(&workflow);
    world.wait(&run, 0);
    world.sarctl(&["diff", &run]).exits(0).says("+more");
    world.sarctl(&["export", &run, "exported"]).exits(0);

    assert_eq!(world.lines("shared"), ["start", "more", "b"]);
    assert!(!world.path("out/ran").exists() && !world.path("escaped").exists());
}

#[test]
fn plain_git_cannot_move_a_shared_ref_or_reach_the_users_folder() {
    let world = world();
    let script = r#"shared=$(dirname $(cat .git/objects/info/alternates))
        echo x > new; git add new; git commit -qm 'Add it'; git log --oneline | wc -l > $OUT/commits
        git push $shared HEAD:main && echo pushed >> $OUT/allowed
        git -C $shared update-ref -d refs/heads/main && echo deleted >> $OUT/allowed
        touch $shared/hooks $shared/config && echo planted >> $OUT/allowed
        touch $OUT/../workspace/direct && echo wrote >> $OUT/allowed
        git reset -q --hard HEAD~1"#;
    let repository = repository(&world.wait(&world.start_run(&solo(script)), 0));

    assert_eq!(
        (world.lines("../out/commits"), world.lines("../out/allowed")),
        (vec!["2".into()], vec![])
    );
    assert_eq!(git(&repository, &["rev-list", "--count", "main"]), "1");
    assert_sound(&repository);
}
