//! The codes of operators.

/// Those that stand before one operand.
pub const UNARY: &[(&str, &str)] = &[
    ("ad", "&"),
    ("aw", "co_await "),
    ("az", "alignof "),
    ("co", "~"),
    ("da", "delete[] "),
    ("de", "*"),
    ("dl", "delete "),
    ("mm_", "--"),
    ("ng", "-"),
    ("nt", "!"),
    ("pp_", "++"),
    ("ps", "+"),
    ("sz", "sizeof "),
    ("tw", "throw "),
];

pub const POSTFIX: &[(&str, &str)] = &[("mm", "--"), ("pp", "++")];

pub const BINARY: &[(&str, &str)] = &[
    ("aN", "&="),
    ("aS", "="),
    ("aa", "&&"),
    ("an", "&"),
    ("cm", ","),
    ("dV", "/="),
    ("ds", ".*"),
    ("dt", "."),
    ("dv", "/"),
    ("eO", "^="),
    ("eo", "^"),
    ("eq", "=="),
    ("ge", ">="),
    ("gt", ">"),
    ("lS", "<<="),
    ("le", "<="),
    ("ls", "<<"),
    ("lt", "<"),
    ("mI", "-="),
    ("mL", "*="),
    ("mi", "-"),
    ("ml", "*"),
    ("ne", "!="),
    ("oR", "|="),
    ("oo", "||"),
    ("or", "|"),
    ("pL", "+="),
    ("pl", "+"),
    ("pm", "->*"),
    ("pt", "->"),
    ("rM", "%="),
    ("rS", ">>="),
    ("rm", "%"),
    ("rs", ">>"),
    ("ss", "<=>"),
];

/// Those that have a syntax of their own.
pub const OTHERS: &[(&str, &str)] = &[
    ("cl", "()"),
    ("ix", "[]"),
    ("na", "new[]"),
    ("nw", "new"),
    ("qu", "?"),
];

pub const CASTS: &[(&str, &str)] = &[
    ("cc", "const_cast<"),
    ("dc", "dynamic_cast<"),
    ("rc", "reinterpret_cast<"),
    ("sc", "static_cast<"),
];
