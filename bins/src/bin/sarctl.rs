fn main() -> std::process::ExitCode {
    sar::cli::sarctl().into()
}
