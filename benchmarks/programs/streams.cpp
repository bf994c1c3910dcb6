// Draws on libstdc++'s streams, locales, regular expressions and exceptions.
#include <iostream>
#include <map>
#include <regex>
#include <sstream>

int main() {
    std::map<std::string, double> totals;
    try {
        for (std::string line; std::getline(std::cin, line);) {
            std::istringstream fields(std::regex_replace(line, std::regex("[,;]+"), " "));
            std::string name, amount;
            fields >> name >> amount;
            totals[name] += std::stod(amount);
        }
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
    }
    for (auto &[name, total] : totals) std::cout << name << ' ' << total << '\n';
}
