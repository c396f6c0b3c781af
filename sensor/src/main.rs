fn main() -> std::process::ExitCode {
    agent_sensor::main()
}
