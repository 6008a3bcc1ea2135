// Not a module, so that it runs before the first paint. Until a theme is chosen, the system's holds.
document.documentElement.style.colorScheme = localStorage.theme ?? "";
