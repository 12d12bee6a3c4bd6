//! Nothing that a program touches can stall it or blind it.
//!
//! Each cell of the table is a case, named `stalls::PROGRAM::THING::FAULT`, and all run [`trial`].

mod program;
mod thing;

use std::{thread, time::Duration};

use program::{HOG, Program, Running, SLEEPER, VICTIM};
use thing::{Fault, Surroundings, Thing};

use crate::rig::*;

/// A cell has what its case needs, or else in brackets why it cannot occur.
macro_rules! table {
    ($($program:ident: $Program:ident {
        $($thing:ident: $Thing:ident => $hangs:tt $fills:tt $fails:tt $vanishes:tt)+
    })+) => {
        $(mod $program {
            $(mod $thing {
                cell!($Program $Thing Hangs hangs $hangs);
                cell!($Program $Thing Fills fills $fills);
                cell!($Program $Thing Fails fails $fails);
                cell!($Program $Thing Vanishes vanishes $vanishes);
            })+
        })+
    };
}

macro_rules! cell {
    ($Program:ident $Thing:ident $Fault:ident $name:ident [$why:ident]) => {
        const _: &str = crate::cases::stalls::$why;
    };
    ($Program:ident $Thing:ident $Fault:ident $name:ident Root) => {
        cell!($Program $Thing $Fault $name Once Root);
    };
    ($Program:ident $Thing:ident $Fault:ident $name:ident Images) => {
        cell!($Program $Thing $Fault $name Everywhere Images);
    };
    ($Program:ident $Thing:ident $Fault:ident $name:ident $runs:ident $needs:ident) => {
        crate::cases! { $runs, $needs: $name; }
        fn $name(setup: crate::rig::Setup) {
            use crate::cases::stalls::*;
            trial(setup, Program::$Program, Thing::$Thing, Fault::$Fault);
        }
    };
}

const IN_MEMORY: &str = "the kernel answers for procfs and cgroupfs from its memory";
const IS_STATE: &str = "`run` has one folder for its state and for temporary directories";
const IN_PROCESS: &str = "its scheduler is the stub, in the same process";
const UNTOUCHED: &str = "the stub has no such thing; its agents do";

table! {
    //                         hangs        fills        fails        vanishes
    serve: Serve {
        state: State =>         Root         Root         Root         Root
        logs: Logs =>           Root         Root         Root         Root
        temp: Temp =>           Root         Root         Root         Root
        work: Work =>           Root         Root         Root         Root
        output: Output =>       Root         Root         Root         Root
        kernel: Kernel =>       [IN_MEMORY]  Root         Root         Root
        runtime: Runtime =>     Images       Images       Images       Images
        scheduler: Scheduler => Root         Root         Root         Root
    }
    run: Run {
        state: State =>         Root         Root         Root         Root
        logs: Logs =>           Root         Root         Root         Root
        temp: Temp =>           [IS_STATE]   [IS_STATE]   [IS_STATE]   [IS_STATE]
        work: Work =>           Root         Root         Root         Root
        output: Output =>       Root         Root         Root         Root
        kernel: Kernel =>       [IN_MEMORY]  Root         Root         Root
        runtime: Runtime =>     Images       Images       Images       Images
        scheduler: Scheduler => [IN_PROCESS] [IN_PROCESS] [IN_PROCESS] [IN_PROCESS]
    }
    stub: Stub {
        state: State =>         Root         Root         Root         Root
        logs: Logs =>           Root         Root         Root         Root
        temp: Temp =>           [UNTOUCHED]  [UNTOUCHED]  [UNTOUCHED]  [UNTOUCHED]
        work: Work =>           Root         Root         Root         Root
        output: Output =>       Root         Root         Root         Root
        kernel: Kernel =>       [UNTOUCHED]  [UNTOUCHED]  [UNTOUCHED]  [UNTOUCHED]
        runtime: Runtime =>     [UNTOUCHED]  [UNTOUCHED]  [UNTOUCHED]  [UNTOUCHED]
        scheduler: Scheduler => [IN_PROCESS] [IN_PROCESS] [IN_PROCESS] [IN_PROCESS]
    }
}

/// For new frames to run into the fault. Nothing shows that a call has begun to hang.
const TIME_TO_MEET_IT: Duration = Duration::from_millis(500);

fn trial(setup: Setup, program: Program, thing: Thing, fault: Fault) {
    let site = Site::new(setup);
    let mut around = Surroundings::new(&site, thing, fault);
    let mut running = Running::start(&site, program, &mut around);
    // After the programs, so that it is mended before they are killed.
    let mut around = around;
    let [hog, victim] = [HOG, VICTIM].map(|number| running.attempt(number));

    // Reports that go to the broken thing itself come once it is mended, if they can wait for that.
    let is_the_reader = thing == Thing::Output && program != Program::Serve;
    let are_reports_late = is_the_reader || thing == Thing::Scheduler && fault != Fault::Fails;
    let are_reports_lost = is_the_reader && fault != Fault::Hangs;

    around.break_it(&running.pids());
    running.offer_a_frame(&around);
    thread::sleep(TIME_TO_MEET_IT);
    running.wake_the_hog();
    assert_eq!(running.ending(&hog), (33, 9), "the hog");
    running.kill(&victim);
    assert_eq!(running.ending(&victim), (1, 9), "the frame that was killed");
    if !are_reports_late {
        running.wait_for_reports(&mut around);
    }
    running.assert_status_lists(SLEEPER, &around);

    around.mend();
    site.touch("mended");
    if !are_reports_lost {
        running.wait_for_reports(&mut around);
    }
    wait_until("a new frame to pass, and every hold to end", || {
        running.offer_a_frame(&around);
        running.has_recovered()
    });

    around.break_it(&running.pids());
    running.offer_a_frame(&around);
    thread::sleep(TIME_TO_MEET_IT);
    running.terminate();
    around.mend();
    running.assert_exit_codes();
}
