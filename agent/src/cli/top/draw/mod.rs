//! Dividing the screen. What does not fit is left out, least useful first.

mod detail;
mod dialog;
mod host;
mod lists;
mod parts;

use parts::{ACCENT, height, plain};
use ratatui::{
    Frame,
    buffer::Buffer,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Stylize,
    text::Line,
    widgets::Widget,
};

use super::state::{State, View};

/// From this width, the selected frame is beside the lists and not below them.
const SIDE_BY_SIDE: u16 = 170;
/// The fewest rows for the detail panel, and for it and the lists together.
const MIN_DETAIL_ROWS: u16 = 6;
const MIN_SHARED_ROWS: u16 = 14;

pub(super) fn everything(frame: &mut Frame<'_>, state: &State) {
    let area = frame.area();
    let screen = frame.buffer_mut();
    let mut banner = host::lines(state, area.width, state.view == View::Overview);
    banner.truncate((area.height / 2).max(1).into());
    let rows = [Length(height(&banner)), Fill(1), Length(1)];
    let [top, body, bottom] = area.layout(&Layout::vertical(rows));
    parts::draw_lines(banner, top, screen);

    match (state.view, state.selection()) {
        (View::Frame, Some(selected)) => detail::draw(state, selected, body, screen),
        (View::Log, Some(selected)) => detail::draw_only_log(state, selected, body, screen),
        _ => overview(state, body, screen),
    }
    footer(state, area.width).render(bottom, screen);
    if let Some(dialog) = &state.dialog {
        dialog::draw(dialog, area, screen);
    }
}

fn overview(state: &State, area: Rect, screen: &mut Buffer) {
    let Some(selected) = state.selection().filter(|_| area.height >= MIN_SHARED_ROWS) else {
        return lists::draw(state, area, screen);
    };
    let layout = if area.width >= SIDE_BY_SIDE {
        Layout::horizontal([Fill(5), Fill(4)]).spacing(2)
    } else {
        let most = (area.height * 3 / 5).min(area.height - MIN_DETAIL_ROWS);
        Layout::vertical([Length(lists::wanted_height(state).min(most)), Fill(1)])
    };
    let [first, second] = area.layout(&layout);
    lists::draw(state, first, screen);
    detail::draw(state, selected, second, screen);
}

fn footer(state: &State, width: u16) -> Line<'static> {
    if let Some(notice) = state.notice() {
        return plain(notice).bold().into();
    }
    let open = if state.view == View::Overview { ("enter", "open") } else { ("esc", "back") };
    let keys = [("q", "quit"), ("?", "help"), ("x", "kill"), open, ("l", "log"), ("↑↓", "select")];
    let mut line = Line::default();
    for (key, action) in keys.into_iter().chain([("s", "sort"), ("a", "all finished")]) {
        let hint = Line::from(vec![key.fg(ACCENT).bold(), format!(" {action}").dim()]);
        if line.width() + hint.width() > width.into() {
            break;
        }
        line.extend(hint.into_iter().chain(["  ".into()]));
    }
    line
}

#[cfg(test)]
mod tests {
    use framewarden_proto::v1::{self, FrameState};
    use proptest::{prelude::*, sample::select};
    use ratatui::{Terminal, backend::TestBackend};

    use super::*;
    use crate::{
        cli::{
            show::tests::samples,
            top::feed::{Log, Update},
        },
        model::testing::*,
        text::PrintableLog,
    };

    fn state_full_of(text: &str) -> State {
        let (host, ended) = samples(text);
        let state = FrameState::Finished.into();
        let attempt_id = format!("{text}2");
        let live = v1::Frame { outcome: None, reserved_memory_kib: 1, ..ended.clone() };
        let frames = vec![live, v1::Frame { state, attempt_id, ..ended }];
        let tail = Ok(PrintableLog::whole(text.as_bytes()));
        let mut state = State::default();
        state.apply(Update::Overview(host.into(), frames));
        state.apply(Update::Log(Log { attempt: text.into(), tail }));
        state.apply(Update::Outage(text.into()));
        state.apply(Update::Answer(text.into()));
        state
    }

    fn shown(state: &State, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let drawn = terminal.draw(|frame| everything(frame, state)).unwrap();
        drawn.buffer.content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn gpus_and_holds_show_at_every_width() {
        let state = state_full_of("in use");
        for width in [40, 80, 200] {
            let shown = shown(&state, width, 50);
            for part in ["GPU 1", "3G/16G", "NIMBY: in use"] {
                assert!(shown.contains(part), "no {part:?} at {width} columns: {shown}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, ..seeded() })]

        #[test]
        fn any_text_at_any_size_is_drawn_harmlessly(
            text in hostile_text(),
            keys in select(&["", "j", "\r", "j\r", "l", "x", "?"][..]),
            width in prop_oneof![0..12_u16, 0..220_u16],
            height in prop_oneof![0..6_u16, 0..50_u16],
        ) {
            let mut state = state_full_of(&text);
            state.type_in(keys);
            prop_assert!(is_harmless(&shown(&state, width, height), ""));
        }
    }
}
