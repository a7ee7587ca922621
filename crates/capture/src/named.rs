/// Declares an enum whose variants each have a name, from one list. The names are in captures, in
/// JSON or in metrics. A variant is displayed as its name, or as the words that follow that.
#[macro_export]
#[doc(hidden)]
macro_rules! named_enum {
    ($(#[$meta:meta])* pub enum $enum:ident { $($(#[$doc:meta])* $variant:ident = $name:literal $(: $words:literal)?,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $enum {
            $($(#[$doc])* $variant,)*
        }

        #[allow(dead_code, reason = "a private enum may not need all three")]
        impl $enum {
            /// Each of them, in the order of their numbers.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// A name that will not change.
            pub const fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// The one with this name.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|it| it.name() == name)
            }
        }

        impl std::fmt::Display for $enum {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad([$([$($words,)? $name][0]),*][*self as usize])
            }
        }
    };
}
