//! The few shapes that a picture is made of.

/// About the width of a letter.
const LETTER: f64 = 6.6;

pub const INK: &str = "#343a40";
pub const FAINT: &str = "#f1f3f5";

#[derive(Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

#[derive(Default)]
pub struct Svg(Vec<String>);

impl Svg {
    pub fn heading(&mut self, [x, y]: [f64; 2], text: &str) {
        let text = escaped(text);
        self.0.push(format!(
            r#"<text x="{x}" y="{y}" font-weight="bold" font-size="14">{text}</text>"#
        ));
    }

    /// Draws as much of `text` as fits a width of `room`.
    pub fn text(&mut self, [x, y]: [f64; 2], anchor: Anchor, room: f64, text: &str) {
        let shown = match (room / LETTER) as usize {
            letters if text.chars().count() <= letters => text.into(),
            ..4 => return,
            letters => String::from_iter(text.chars().take(letters - 1).chain(['…'])),
        };
        let (anchor, shown) = (["start", "middle", "end"][anchor as usize], escaped(&shown));
        self.0
            .push(format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{shown}</text>"#));
    }

    /// Draws a rectangle whose `tip` shows under the pointer.
    pub fn rect(&mut self, [x, y]: [f64; 2], [width, height]: [f64; 2], fill: &str, tip: &str) {
        self.0.push(format!(
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{fill}"><title>{}</title></rect>"#,
            escaped(tip)
        ));
    }

    pub fn line(&mut self, [x, y]: [f64; 2], [across, down]: [f64; 2], colour: &str) {
        self.0.push(format!(
            r#"<path d="M{x:.1} {y:.1}l{across:.1} {down:.1}" stroke="{colour}" stroke-width="0.7"/>"#
        ));
    }

    pub fn polygon(&mut self, corners: impl Iterator<Item = [f64; 2]>, fill: &str) {
        let points = String::from_iter(corners.map(|[x, y]| format!("{x:.1},{y:.1} ")));
        self.0.push(format!(r#"<polygon points="{points}" fill="{fill}"/>"#));
    }

    pub fn finish(self, [width, height]: [f64; 2]) -> String {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\" fill=\"{INK}\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}\n</svg>\n",
            self.0.join("\n")
        )
    }
}

/// Escapes text for XML, and replaces the characters that XML cannot hold at all.
fn escaped(text: &str) -> String {
    let forbidden = |letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}');
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace(forbidden, "\u{fffd}")
}
