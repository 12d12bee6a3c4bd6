//! `framewarden top`
//!
//! `feed` asks the agent, `state` takes its updates and the user's keys, and `draw` shows the result.
//! None waits for another, so the keys work while the agent is down or a share is hung.

mod draw;
mod feed;
mod screen;
mod state;
mod tree;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use feed::Feed;
use screen::Screen;
use state::{State, UiCommand};
use tokio::sync::{mpsc, watch};

use super::{StopSignals, connection::Target};
use crate::config::values;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A frame to start on, named as for `status`
    id: Option<String>,

    /// Time between updates
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::interval)]
    interval: Duration,

    #[command(flatten)]
    target: Target,
}

pub(super) async fn main(Args { id, interval, mut target }: Args) -> Result<u8> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal; scripts have `framewarden ps --json` and `framewarden status --json`"
    );
    // Before the screen is taken, so that a wrong address or name is an ordinary error.
    target.prefer_run().await?;
    let mut state = State::new(target.host().await?);
    if let Some(id) = id {
        state.open(target.frame(id).await?);
    }

    let mut stop = StopSignals::catch()?;
    let (updates, mut inbox) = mpsc::channel(8);
    let (requests, outbox) = mpsc::unbounded_channel();
    let focus = watch::Sender::new(None);
    let feed = Feed { target, interval, updates };
    let mut screen = Screen::take().context("cannot take over the terminal")?;

    let interact = async {
        loop {
            if *focus.borrow() != state.focus() {
                focus.send_replace(state.focus());
            }
            screen.draw(|frame| draw::everything(frame, &state))?;
            tokio::select! {
                Some(update) = inbox.recv() => state.apply(update),
                key = screen.next_key() => match key?.and_then(|key| state.press(key)) {
                    Some(UiCommand::Quit) => return Ok(0),
                    Some(UiCommand::Send(request)) => requests.send(request)?,
                    None => {}
                },
                () = stop.next() => return Ok(stop.exit_code().unwrap_or(1)),
            }
        }
    };
    tokio::select! {
        code = interact => code,
        Err(error) = feed.follow(focus.subscribe(), outbox) => Err(error),
    }
}
