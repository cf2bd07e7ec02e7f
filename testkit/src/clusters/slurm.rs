//! The real Slurm, from the `PATH`: one node with 8 CPUs in the partition `main`.

use std::{
    fs,
    process::{Child, Command},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::site::{Site, free_port, output_of};
use crate::assert_offline;

pub struct Slurm {
    controller: Mutex<Option<Child>>,
    site: Site,
}

impl Slurm {
    pub fn start() -> Self {
        assert_offline();
        let slurm = Self { controller: Mutex::new(None), site: Site::new() };
        let site = &slurm.site;
        for folder in ["state", "spool"] {
            fs::create_dir(site.path(folder)).unwrap();
        }
        fs::write(site.path("slurm.conf"), configuration(site)).unwrap();

        slurm.run("mungekey", &["--create", "--keyfile", &site.text_of_path("munge.key")]);
        let files =
            [("key-file", "key"), ("socket", "sock"), ("pid-file", "pid"), ("seed-file", "seed")]
                .map(|(option, end)| format!("--{option}={}.{end}", site.text_of_path("munge")));
        slurm.start_unattended(
            slurm.command("munged").args(["--foreground", "--force"]).args(files),
        );
        site.await_that("munged listens", || site.path("munge.sock").exists());

        slurm.start_controller();
        slurm.start_unattended(slurm.command("slurmd").args(["-D", "-N", "localhost"]));
        site.await_that("the node is idle", || slurm.run("sinfo", &["-h", "-o", "%t"]) == "idle");
        slurm
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        vec![
            ("SLURM_CONF".into(), self.site.text_of_path("slurm.conf")),
            ("SAR_BACKENDS".into(), "slurm".into()),
        ]
    }

    /// Gives the job's id.
    pub fn start_foreign(&self, script: &str) -> String {
        self.run("sbatch", &["--parsable", "--job-name", "foreign", "--wrap", script])
    }

    /// The trimmed output of one of Slurm's programs, which must succeed.
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        output_of(self.command(program).args(arguments))
    }

    pub fn active_jobs(&self) -> Vec<String> {
        self.run("squeue", &["-h", "-o", "%i"]).lines().map(Into::into).collect()
    }

    pub fn await_forgotten(&self, id: &str) {
        self.site.await_that("Slurm forgets a job", || {
            !self.run("squeue", &["-h", "-t", "all", "-o", "%i"]).lines().any(|known| known == id)
        });
    }

    /// It saves its state, and jobs run on.
    pub fn stop_controller(&self) {
        let mut controller = self.controller.lock().take().expect("a controller that runs");
        kill_process(Pid::from_child(&controller), Signal::TERM).unwrap();
        self.site.await_that("the controller ends", || controller.try_wait().unwrap().is_some());
    }

    pub fn start_controller(&self) {
        let controller = self.site.start_daemon(self.command("slurmctld").arg("-D"));
        assert!(self.controller.lock().replace(controller).is_none(), "one runs already");
        self.site.await_that("the controller answers", || {
            self.command("scontrol").arg("ping").output().unwrap().stdout.ends_with(b"is UP\n")
        });
    }

    fn start_unattended(&self, command: &mut Command) {
        let mut daemon = self.site.start_daemon(command);
        std::thread::spawn(move || daemon.wait());
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.site.command(program);
        command.env("SLURM_CONF", self.site.path("slurm.conf"));
        command
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        if let Some(mut controller) = self.controller.lock().take() {
            let _ = controller.kill().and_then(|()| controller.wait());
        }
    }
}

fn configuration(site: &Site) -> String {
    let (dir, controller_port, node_port) = (site.text_of_path(""), free_port(), free_port());
    format!(
        "ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
SlurmUser=root
AuthInfo=socket={dir}munge.sock
StateSaveLocation={dir}state
SlurmdSpoolDir={dir}spool
SlurmctldPidFile={dir}slurmctld.pid
SlurmdPidFile={dir}slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ReturnToService=2
MinJobAge=2
KillWait=2
MessageTimeout=5
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=main Nodes=ALL Default=YES State=UP
"
    )
}
