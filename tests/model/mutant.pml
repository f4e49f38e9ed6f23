/* 0 is the protocol as it is. Each other number takes one part of it away. */
byte mutant;

inline choose_mutant() {
    c_code { now.mutant = getenv("MUTANT") ? atoi(getenv("MUTANT")) : 0; }
}
