//! This executable, under other names, as the programs that frames run.

use std::{
    env, fs,
    hint::black_box,
    io::{self, Read, Write},
    os::windows::process::CommandExt,
    path::Path,
    process::{self, Command},
    ptr, thread,
    time::Duration,
};

use windows_sys::{
    Win32::System::{Console::SetConsoleCtrlHandler, Threading::*},
    core::BOOL,
};

pub(super) const NAMES: [&str; 20] = [
    "args",
    "await",
    "breakaway",
    "cat",
    "commit",
    "crash",
    "daemon",
    "env",
    "heartbeat",
    "heir",
    "hkcu",
    "placement",
    "saver",
    "seq",
    "sihost",
    "sleep",
    "touch",
    "unthrottled",
    "true",
    "yes",
];

pub(crate) fn run_if_asked() {
    let (own, args) = (env::current_exe().unwrap(), env::args().skip(1).collect::<Vec<_>>());
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    match (own.file_stem().unwrap().to_str().unwrap(), &args[..]) {
        ("args", words) => println!("{words:?}"),
        ("await", [name]) => await_file(name),
        ("breakaway", [program, rest @ ..]) => {
            let mut command = Command::new(program);
            let spawned = command.args(rest).creation_flags(CREATE_BREAKAWAY_FROM_JOB).spawn();
            process::exit(spawned.map_or_else(|error| error.raw_os_error().unwrap(), |_| 0));
        }
        ("commit", [mib, until]) => {
            commit_untouched(mib.parse().unwrap());
            println!("committed");
            await_file(until);
        }
        ("cat", [name]) => print_at_once(&fs::read_to_string(name).unwrap()),
        // SAFETY: it is not: the access violation is what is wanted.
        ("crash", _) => unsafe { ptr::without_provenance_mut::<u8>(8).write_volatile(1) },
        // With a console of its own, and no parent.
        ("daemon", [program, rest @ ..]) => {
            drop(Command::new(program).args(rest).creation_flags(CREATE_NO_WINDOW).spawn())
        }
        ("env", _) => env::vars().for_each(|(name, value)| println!("{name}={value}")),
        ("heartbeat", _) => {
            let (mut reader, mut writer) = io::pipe().unwrap();
            fs::write("beating", "").unwrap();
            loop {
                writer.write_all(b".").and_then(|()| reader.read_exact(&mut [0])).unwrap();
                sleep("0.3");
            }
        }
        ("heir", ["of", ids @ ..]) => loop {
            Command::new(&own).args(ids).status().unwrap();
        },
        ("heir", ids) => stay_if_among(ids),
        // It keeps a key of its account's open, and exits with 7 if that still works in the end.
        ("hkcu", [until]) => {
            let key = windows_registry::CURRENT_USER.create(r"Software\framewarden-test").unwrap();
            println!("open");
            await_file(until);
            key.set_u32("alive", 1).unwrap();
            process::exit(7);
        }
        ("placement", _) => println!("{}", placement()),
        ("saver", _) => save_on_break(),
        ("seq", [last]) => {
            let lines = (1..=last.parse().unwrap()).map(|number: u32| format!("{number}\n"));
            print_at_once(&lines.collect::<String>());
        }
        ("sihost" | "sleep", [seconds]) => sleep(seconds),
        ("touch", [name]) => fs::write(name, "").unwrap(),
        ("unthrottled", _) => {
            while !is_unthrottled() {
                sleep("0.05");
            }
        }
        ("true", _) => {}
        ("yes", _) => loop {
            print!("{}", "y\n".repeat(4096));
        },
        ("tool", ["--hog", how, mib, seconds]) => {
            for _ in 0..mib.parse().unwrap() {
                black_box(vec![1_u8; 1 << 20].leak());
                sleep(if *how == "growing" { "0.005" } else { "0" });
            }
            println!("holding");
            sleep(seconds);
        }
        (name, _) if name == "tool" || NAMES.contains(&name) => {
            panic!("{name} does not take {args:?}")
        }
        _ => return,
    }
    process::exit(0);
}

/// Each write is a trip to Wine's server, so small ones would take most of a wait's timeout.
fn print_at_once(text: &str) {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()).unwrap();
}

fn await_file(name: &str) {
    while !Path::new(name).exists() {
        sleep("0.05");
    }
}

/// As a graphics driver does, for all that a program has on the GPU.
fn commit_untouched(mib: usize) {
    black_box(Vec::<u8>::with_capacity(mib << 20).leak());
}

/// Whether somebody has told Windows not to slow this process down.
fn is_unthrottled() -> bool {
    let mut state = PROCESS_POWER_THROTTLING_STATE { Version: 1, ControlMask: 0, StateMask: 0 };
    let length = size_of_val(&state).try_into().unwrap();
    // SAFETY: the handle is a constant, and the class and the length are those of `state`.
    let is_read = unsafe {
        let into = (&raw mut state).cast();
        GetProcessInformation(GetCurrentProcess(), ProcessPowerThrottling, into, length)
    };
    assert_ne!(is_read, 0, "{}", io::Error::last_os_error());
    (state.ControlMask, state.StateMask) == (PROCESS_POWER_THROTTLING_EXECUTION_SPEED, 0)
}

fn sleep(seconds: &str) {
    thread::sleep(Duration::from_secs_f64(seconds.parse().unwrap()));
}

/// Nobody can ask for a process id, so `heir of IDS` starts these until one has got one.
fn stay_if_among(ids: &[&str]) {
    if ids.contains(&process::id().to_string().as_str()) {
        println!("inherited");
        sleep("600");
    }
    println!("not mine");
}

/// How many processors this process may use, and its priority class.
fn placement() -> String {
    let (mut own, mut machine) = (0, 0);
    // SAFETY: the handle is a constant, and both results are there to be written.
    let class = unsafe {
        GetProcessAffinityMask(GetCurrentProcess(), &raw mut own, &raw mut machine);
        GetPriorityClass(GetCurrentProcess())
    };
    format!("{} {class:#x}", own.count_ones())
}

/// Says that it has saved, and does not end.
fn save_on_break() {
    extern "system" fn save(_event: u32) -> BOOL {
        println!("saved");
        1
    }
    // SAFETY: `save` lives as long as the process.
    unsafe { SetConsoleCtrlHandler(Some(save), 1) };
    println!("ready");
    sleep("600");
}
