fn main() -> std::process::ExitCode {
    sar::helper_main();
    sar::cli::sard().into()
}
